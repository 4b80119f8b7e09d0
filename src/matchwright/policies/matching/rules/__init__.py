"""How matching's rules are fitted, and their parts outside the kernel. `book.py` lists them."""
