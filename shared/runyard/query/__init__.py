"""Dataverse's `$filter`: text is parsed to a small tree, and the tree is compiled to SQL."""
