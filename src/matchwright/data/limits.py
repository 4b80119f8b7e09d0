"""The limits of tables. Live input shares the first two, so that what was served can be read as a log."""

LARGEST_NUMBER = 1e15
"""Beyond this, a float cannot count money to the unit."""

LONGEST_ID = 1000

ID_PADDING = " \t\r\n\0\u00a0\u2009\u200b\u202f\u3000\ufeff"
"""What may stand around an id without being part of it."""

MOST_PLACES = 5000
"""Travel is a full matrix of places, which has 200 MB at this size."""

MOST_COLUMNS = 200_000
LONGEST_LINE = 1 << 24
LARGEST_JSON = 1_000_000_000
"""In bytes. JSON is held in memory whole."""

LARGEST_WORKBOOK = 1_000_000_000
"""In bytes, unpacked."""

MOST_SHEET_CELLS = 25_000_000
"""From A1 to the last row and column that hold something: Excel's million rows, with 23 columns."""

MOST_UNPACKING, ALWAYS_UNPACKED = 500, 100_000_000
"""Beyond the second number of bytes, a packed file may grow by the first factor. Logs grow 5 to 50 times."""
