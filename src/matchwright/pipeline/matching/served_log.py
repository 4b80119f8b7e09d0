"""A server's file as tables, so that a run can snapshot and read it while the server goes on."""

from pathlib import Path

from matchwright.files import remove
from matchwright.layout import Layout
from matchwright.readers import Source, write_tables

_EXPORT = Layout(Path()).work / "served"


def as_exported(source: Source) -> Source:
    """With `served` leading to the folder that `export_served` fills."""
    return source.model_copy(update={"served": _EXPORT.as_posix()}) if source.names_server_file else source


def export_served(source: Source, root: Path) -> Source:
    """Bring that folder up to date with the closed episodes. With none, there is no folder."""
    if not source.names_server_file:
        return source
    from matchwright.serving.database import open_database
    from matchwright.serving.export import read_served, without_gaps

    state, has_arrivals = root / Path(str(source.served)).expanduser(), False
    if state.exists():
        with open_database(state, to_serve=False) as database:
            has_arrivals = any(next(database.decisions(row), None) for row in database.episodes(False))
    if has_arrivals:
        served = read_served(state)
        write_tables(without_gaps(served.episodes)[0], served.problem, root / _EXPORT)
    else:
        remove(root / _EXPORT, within=Layout(root).work)
    return as_exported(source)
