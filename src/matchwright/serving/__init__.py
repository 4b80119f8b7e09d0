"""Live decisions, in Python and over HTTP.

A call is checked by `requests`, completed by the policy's `adapter` (`edges` or `trips`), and decided by the
`LiveEpisode` in `live`. Over HTTP, `server` passes it through `middleware` and `routes` to `service`, which
keeps every episode in `database`. `export` reads that back as episodes, and `archive` writes them as tables.
"""
