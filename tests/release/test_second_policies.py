"""Every policy that release 8918009 stored, on every kind of problem, decides as it did then."""

import json
import re

import pytest

from matchwright import load_policy
from tests.release.second_release import (
    SAVED_AFTER,
    backtest,
    decide,
    play_live,
    policies_in,
    read_days,
    unpack,
)

KINDS = [
    "matching",
    "weighted",
    "disposal",
    "pooled",
    "adwords",
    "part-pay",
    "coverage",
    "clock",
    "returning",
    "dispatch",
]


@pytest.fixture(scope="module")
def problems(tmp_path_factory):
    return unpack("problems", tmp_path_factory.mktemp("release"))


@pytest.fixture(params=KINDS)
def case(request, problems):
    return problems / request.param


def recorded(case, way):
    return json.loads((case / "decisions.json").read_text())[way]


def nearly(rows):
    """A price is a sum of 32-bit floats, whose last digits depend on the processor."""
    return [
        [pytest.approx(one, 1e-4, 1e-5) if isinstance(one, float) else one for one in row] for row in rows
    ]


def test_the_record_tells_the_policies_apart(case):
    assert len({tuple(resources) for resources in recorded(case, "backtest").values()}) >= 4


def test_live_decisions_are_the_same(case):
    days, record = read_days(case), recorded(case, "live")
    for name, folder in policies_in(case).items():
        assert play_live(folder, days) == [nearly(day) for day in record[name]], name


def test_a_backtest_decides_the_same(case):
    assert backtest(case) == recorded(case, "backtest")


def test_an_episode_that_was_saved_halfway_goes_on_the_same(case):
    day, record = read_days(case)[0], recorded(case, "live")
    for name, folder in policies_in(case).items():
        episode = load_policy(folder).restore(case / "saved" / name)
        # The arrivals before the save are sent again, and get their stored decisions.
        earlier = [episode.decide(**day[1][step], id=f"a{step}").resource for step in range(SAVED_AFTER)]
        assert earlier == [row[0] for row in record[name][0][:SAVED_AFTER]], name
        rest = decide(episode, day, range(SAVED_AFTER, len(day[1])))
        assert rest == nearly(record[name][0][SAVED_AFTER:]), name


@pytest.mark.parametrize("name", ["shop", "taxis", "houses"])
def test_a_project_holds_no_pickle_and_names_no_real_folder(name, tmp_path):
    contents = {path: path.read_bytes() for path in unpack(name, tmp_path).rglob("*") if path.is_file()}
    assert any(path.name == "mlflow.db" for path in contents)
    forbidden = rb"\A\x80[\x02-\x05][\x95c}\]]|(?<![\w.])/(tmp|home|root|Users)/"
    assert not [path for path, content in contents.items() if re.search(forbidden, content)]
