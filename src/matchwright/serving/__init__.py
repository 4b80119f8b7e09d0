"""Live decisions, in Python and over HTTP.

A call is checked by `requests`, and completed by the policy's `adapter`. The `LiveEpisode` in `episode` makes
`events` of it, which change its `state`. Over HTTP, `server` passes it through `middleware` and `routes` to
`service`, which logs every event in `database`. `history` works out what a log comes to, `export` packs that
as episodes, and `archive` writes them as tables.
"""
