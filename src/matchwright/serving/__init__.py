"""Live decisions, in Python and over HTTP.

A call is checked by `requests`, and completed by the policy's `adapter`, which is that of `edges` or `trips`.
The `episode` makes `events` of it. Over HTTP, `server` passes it through `routes` to `service`, which logs
every event in `database`. `history` works out what a log comes to, `export` joins those as episodes, and
`archive` writes them as tables.
"""
