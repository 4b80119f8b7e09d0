import pytest

from matchwright.errors import InputError
from matchwright.problems import Problem
from matchwright.readers import Source
from matchwright.readers.columns import TABLES
from matchwright.readers.reading import read_log


class Logs:
    """Writes tables to a folder and reads them. A table is text, bytes, or a Polars frame for Parquet."""

    def __init__(self, folder):
        self.folder = folder
        self.notes = None

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if hasattr(content, "write_parquet"):
            content.write_parquet(path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    def read(self, edges=None, problem=None, **keys):
        for table, content in {"path": edges, **keys}.items():
            if table in ("path", *TABLES) and content is not None:
                is_name = isinstance(content, str) and "\n" not in content and "\r" not in content
                name = f"{'edges' if table == 'path' else table}.csv"
                keys[table] = content if is_name else self.write(name, content)
        episodes, self.notes = read_log(Source(**keys), problem or Problem(), self.folder)
        return episodes

    def refusal(self, *arguments, **keys):
        with pytest.raises(InputError) as caught:
            self.read(*arguments, **keys)
        return str(caught.value).replace(f"{self.folder}/", "")

    @property
    def signs(self):
        return [doubt.sign for doubt in self.notes.doubts]

    @staticmethod
    def spelled(episodes):
        """{episode: [(arrival, {resource: value})]}"""
        names, result = episodes.arrival_names(), {}
        for index, episode in enumerate(episodes.episode_ids):
            roster, result[episode] = episodes.roster(index), []
            for arrival in range(*episodes.arrival_start[index : index + 2]):
                edges = range(*episodes.edge_start[arrival : arrival + 2])
                values = {roster[episodes.edge_resource[edge]]: episodes.value[edge] for edge in edges}
                result[episode].append((names[arrival], values))
        return result


@pytest.fixture
def logs(tmp_path):
    return Logs(tmp_path)
