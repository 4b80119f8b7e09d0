"""Limits that tables and live input share, so that whatever was served can be read as a log."""

LARGEST_NUMBER = 1e15
"""Beyond this, a float cannot count money to the unit."""

LONGEST_ID = 1000

ID_PADDING = " \t\r\n\0\u00a0\u2009\u200b\u202f\u3000\ufeff"
"""What may stand around an id without being part of it."""

MOST_PLACES = 5000
"""Travel is a full matrix of places, which has 200 MB at this size."""
