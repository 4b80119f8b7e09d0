"""How matching's rules are fitted, and their parts outside the kernel. `book.py` lists them.

A fit takes a `policy` with nothing fitted yet, the episodes `train` and a `seed` for its draws. An objection
takes the `problem`, and the `episodes` to play or to fit on if they are known.
"""
