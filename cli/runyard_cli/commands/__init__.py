"""The commands. They import the client late, so that `--help` is quick."""
