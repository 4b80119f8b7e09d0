import datetime as dt

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from matchwright.errors import InputError
from matchwright.evaluation.checking import check
from matchwright.inputs import Inputs
from matchwright.problems import Problem
from matchwright.readers import Source, read_episodes, source_files
from tests.readers.test_tables import assert_equal

EDGES = (
    "arrival,resource,value,time,duration\n"
    "1,7,2.5,2025-03-01T09:00:00Z,60\n1,8,1,2025-03-01T09:00:00Z,90\n"
    "2,,,2025-03-01T23:30:00Z,\n3,8,4,2025-03-02T10:00:00Z,30\n"
)
ROSTER = "resource,capacity\n8,2\n7,1\n"
RETURNING = Problem(returning=True)
INDIA = dt.timezone(dt.timedelta(hours=5, minutes=30))

FRAMES = {
    "pandas": lambda frame: frame,
    "an index": lambda frame: frame.set_index("arrival"),
    "two indices": lambda frame: frame.set_index(["time", "arrival"]),
    "an index that is also a column": lambda frame: frame.set_index("arrival", drop=False),
    "an unnamed index": lambda frame: frame.set_axis([9, 4, 4, 0]),
    "categories": lambda frame: frame.astype({"resource": "category", "arrival": "category"}),
    "nullable": lambda frame: frame.convert_dtypes(),
    "arrow types": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "a zone": lambda frame: frame.assign(time=frame["time"].dt.tz_convert("America/New_York")),
    "an offset": lambda frame: frame.assign(time=frame["time"].dt.tz_convert(INDIA)),
    "no zone": lambda frame: frame.assign(time=frame["time"].dt.tz_localize(None)),
    "timedeltas": lambda frame: frame.assign(duration=pd.to_timedelta(frame["duration"], "s")),
    "mixed objects": lambda frame: frame.assign(resource=[7, "8", None, 8], note=[{}, 1, "x", object()]),
    "polars": pl.from_pandas,
    "lazy": lambda frame: pl.from_pandas(frame).lazy(),
    "arrow": pa.Table.from_pandas,
    "a record batch": pa.RecordBatch.from_pandas,
}


@pytest.mark.parametrize("form", FRAMES)
def test_a_frame_reads_as_its_file_and_is_left_as_it_was(logs, form):
    expected = logs.read(EDGES, RETURNING, resources=ROSTER, cut="day")
    frame = FRAMES[form](pd.read_csv(logs.folder / "edges.csv", parse_dates=["time"]))
    before = frame.collect().write_json() if form == "lazy" else repr(frame)
    source = Source(
        path=frame, resources=pd.DataFrame({"capacity": [2, 1]}, pd.Index([8, 7], name="resource")), cut="day"
    )
    assert_equal(read_episodes(source, RETURNING), expected)
    assert (frame.collect().write_json() if form == "lazy" else repr(frame)) == before
    assert source_files(source) == []


def test_a_matrix_takes_its_arrivals_from_its_index(logs):
    frame = pd.DataFrame([[1, None], [2, 3]], index=["x", "y"])
    episodes = read_episodes(Source(path=frame, wide=True), Problem())
    assert logs.spelled(episodes) == {"0": [("x", {"0": 1}), ("y", {"0": 2, "1": 3})]}


def test_check_takes_the_flags_as_keywords_and_keeps_names_as_text():
    frame = pl.DataFrame({"Job": [1, 2], "resource": "a", "value": [1, 4], "<script>": 0})
    found = check(frame, column={"arrival": "Job"}, capacity=2, no_headroom=True)
    assert found.to_dict() == check(frame, column="arrival=Job", capacity=2, no_headroom=True).to_dict()
    assert (found.sizes.arrivals, found.sizes.capacity.most) == (2, 2)
    assert "it is not used: the data frame, column '<script>'" in str(found)
    assert "&lt;script&gt;" in found._repr_html_()
    assert "<script>" not in found._repr_html_()


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"timezone": "UTC"}, "Did you mean 'time_zone'"),
        ({"resources": [1, 2]}, "--resources"),
        ({"problem": "dispatch", "max_wait": "soon"}, "--max-wait"),
        ({}, "the data frame, row 2, column 'value': 'x'"),
    ],
)
def test_a_bad_keyword_or_cell_is_named(keywords, message):
    with pytest.raises(InputError, match=message):
        check(pl.DataFrame({"arrival": [1, 2], "resource": "a", "value": ["1", "x"]}), **keywords)


def test_a_second_frame_is_the_same_log_only_if_it_is_the_same_object():
    frame = pl.DataFrame({"arrival": [1]})
    inputs = Inputs.from_keywords(arrivals=frame, resources=frame)
    assert inputs.fit_source(frame, frame) == inputs.source(frame)
    assert set(inputs.fit_source(frame.clone(), frame).frames) == {"path", "resources"}
