"""Work lists: a file of rows, read as one run for each."""
