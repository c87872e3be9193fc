"""Read models for the console. Each takes a client, and shows only what its user may see.

They stay quick beside a deep queue or a long history by reading a bounded number of rows.
"""

MOST_ROWS = 10_000
