"""The routes, one module for each subject. A GET changes nothing, except to sign in."""
