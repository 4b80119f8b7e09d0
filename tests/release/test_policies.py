"""Policies and saved episodes of the first release decide as they did then."""

import json
import re

import pytest

from matchwright import load_policy
from matchwright.cli import main
from tests.release.make_fixtures import (
    CAPACITIES,
    LOG_FLAGS,
    NEUTRAL_FOLDER,
    SAVED_AFTER,
    play_live,
    policy_folders,
    read_backtest,
    read_days,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning:matchwright")


@pytest.fixture(scope="module")
def decisions(released):
    return json.loads((released / "decisions.json").read_text())


def recorded(decisions, way):
    return {name: ways[way] for name, ways in decisions.items()}


def backtest(released, folders, table, *flags):
    policies = [word for folder in folders.values() for word in ("--policy", folder)]
    arguments = ["compare", released / "later.csv", *LOG_FLAGS, *policies, "--decisions", table, *flags]
    with pytest.raises(SystemExit) as ending:
        main([str(argument) for argument in arguments])
    assert not ending.value.code
    return dict(zip(folders, read_backtest(table), strict=True))


def test_the_record_can_tell_whether_a_policy_was_told_the_count(decisions):
    for name in ("paced-prices", "resolve", "best-online", "network"):
        assert decisions[name]["live, told"] != decisions[name]["live, untold"]


@pytest.mark.parametrize("way", ["live, told", "live, untold"])
def test_live_decisions_are_the_same(released, project, decisions, way):
    days = read_days(released / "later.csv")
    today = {
        name: play_live(folder, days, is_told=way == "live, told")
        for name, folder in policy_folders(project).items()
    }
    assert today == recorded(decisions, way)


def test_a_backtest_that_tells_the_count_decides_the_same(released, project, decisions, tmp_path):
    today = backtest(released, policy_folders(project), tmp_path / "decisions.csv", "--forecast", "exact")
    assert today == recorded(decisions, "backtest")


@pytest.mark.parametrize("name", ["paced-prices", "resolve", "network"])
def test_an_episode_that_was_saved_halfway_goes_on_the_same(released, project, decisions, name):
    day = read_days(released / "later.csv")[0]
    episode = load_policy(policy_folders(project)[name]).restore(released / f"{name}.state")
    assert list(episode.status().resources) == list(CAPACITIES)
    rest = [episode.decide(edges).resource for edges in day[SAVED_AFTER:]]
    assert rest == decisions[name]["live, untold"][SAVED_AFTER : len(day)]


def test_the_project_holds_no_pickle_and_names_no_real_folder(project):
    files = [path for path in project.rglob("*") if path.is_file()]
    assert not [path for path in files if re.match(rb"\x80[\x02-\x05][\x95c}\]]", path.read_bytes())]
    assert not [path for path in files if re.search(rb"(?<![\w.])/(tmp|home|root|Users)/", path.read_bytes())]
    assert NEUTRAL_FOLDER.encode() in (project / "mlflow/store/mlflow.db").read_bytes()
