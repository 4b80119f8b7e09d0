"""Saved episodes, and the service's SQLite file."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from matchwright import InputError, load_policy
from matchwright.serving import spec
from matchwright.serving.database import open_database
from matchwright.serving.export import read_served

FIXTURES = Path(__file__).parents[1] / "fixtures"


def test_a_restored_episode_remembers_ids_and_changes(live, tmp_path):
    policy = live()
    episode = policy.start({"ann": 2, 7: 1})
    first = episode.decide({7: 1}, id="a")
    episode.pause("ann")
    episode.save(tmp_path / "episode")
    restored = policy.restore(tmp_path / "episode")
    assert restored.decide({7: 1}, id="a") == first
    assert restored.status() == episode.status()
    assert restored.decide({"ann": 1, 7: 1}).resource is None


def test_a_saved_episode_is_refused_if_foreign_damaged_or_newer(live, tmp_path, monkeypatch):
    policy = live()
    episode = policy.start({"ann": 2})
    saved = episode.save()
    with pytest.raises(InputError, match="Load the policy that started it"):
        live("ranking").restore(saved)
    with pytest.raises(InputError, match="no such file"):
        policy.restore(tmp_path / "absent")
    with pytest.raises(InputError, match="None is no saved episode"):
        policy.restore(None)
    header = 8 + int.from_bytes(saved[:8], "little")
    flipped = [saved[:at] + bytes([saved[at] ^ 1]) + saved[at + 1 :] for at in range(header, len(saved), 7)]
    for content in [b"", b"{}", saved[:-1], *flipped]:
        with pytest.raises(InputError, match=r"damaged|format version"):
            policy.restore(content)
    with monkeypatch.context() as patch:
        patch.setattr(spec, "VERSION", 4)
        newer = episode.save()
    with pytest.raises(InputError, match=r"format version 4.*Upgrade"):
        policy.restore(newer)


def test_a_saved_episode_of_version_1_opens():
    """Guarded greedy under free disposal: ann took 5 and 3 of her 2 slots, and bo is paused."""
    folder = FIXTURES / "live-episode-v1"
    episode = load_policy(folder / "policy").restore(folder / "episode.safetensors")
    status = episode.status()
    assert (status.id, status.decided, status.expected, status.value) == ("monday", 2, 10, 8)
    assert (status.guard.expert_value, status.resources["bo"].paused) == (8, True)
    assert episode.decide({}, id="first").value == 5
    assert episode.decide({"ann": 4, "bo": 9}).value == 1


def test_a_saved_episode_of_version_1_remembers_what_was_covered():
    """Greedy coverage: a student's jazz (0.5) is covered. Rock is not, for them (0.25) or a child (1)."""
    folder = FIXTURES / "live-episode-v1" / "coverage"
    episode = load_policy(folder / "policy").restore(folder / "episode.safetensors")
    assert [episode.decide(["bo"], type=kind).value for kind in ("student", "child")] == [0.25, 1]


def test_a_state_file_of_version_1_opens(site, tmp_path):
    """Greedy adwords, killed before its snapshot: monday is closed, and tuesday has 0.25 of 1 left."""
    shutil.copy(FIXTURES / "served-v1" / "served.db", tmp_path)
    exported = read_served(tmp_path / "served.db", with_open=True)
    episodes, problem = exported.episodes, exported.problem
    assert (episodes.episode_ids, problem.kind) == (("monday", "tuesday"), "adwords")
    assert (episodes.value.tolist(), episodes.chosen.tolist()) == ([0.5, 0.25, 0.75, 0.5], [0, 0, -1])
    served = site()
    assert served.get("/episodes/monday").json()["closed"]
    assert served.post("/episodes/tuesday/decide", {"id": "a", "edges": {}}).json()["value"] == 0.75
    bids = [served.post("/episodes/tuesday/decide", {"edges": {"ann": bid}}).json() for bid in (0.3, 0.25)]
    assert [bid["resource"] for bid in bids] == [None, "ann"]


def test_a_saved_episode_of_version_2_opens():
    """Greedy, returning: ann's job of 9:00 was reported to end at 10:00, and bo starts at noon."""
    folder = FIXTURES / "live-episode-v2"
    episode = load_policy(folder / "policy").restore(folder / "episode.safetensors")
    assert episode.decide({}, id="first").value == 5
    with pytest.raises(InputError, match="before the last arrival's"):
        episode.decide({}, time="2025-04-01T08:00")
    times = ["2025-04-01T09:59", "2025-04-01T10:00", "2025-04-01T12:00"]
    decisions = [episode.decide({"ann": 1, "bo": 2}, duration=60, time=time) for time in times]
    assert [decision.resource for decision in decisions] == [None, "ann", "bo"]


def test_a_state_file_of_version_2_opens(site, tmp_path):
    """Greedy dispatch, killed with no snapshot: a trip from a to b ends at 9:30, and the cab moved to a."""
    shutil.copy(FIXTURES / "served-v2" / "served.db", tmp_path)
    assert read_served(tmp_path / "served.db", with_open=True).episodes.trip_duration.tolist() == [1800]
    trip = {"origin": "a", "destination": "b", "value": 5, "time": "2025-04-01T09:29"}
    decision = site().post("/episodes/monday/decide", trip).json()
    assert (decision["step"], decision["resource"], decision["value"], decision["wait"]) == (1, "cab", 5, 60)


def test_what_an_earlier_release_began_can_be_amended_where_it_kept_enough(site, tmp_path):
    shutil.copy(FIXTURES / "served-v1" / "served.db", tmp_path)
    assert site().post("/episodes/tuesday/cancel", {"id": "a"}).is_success
    assert site().get("/episodes/tuesday").json()["resources"]["ann"]["left"] == 1
    folder = FIXTURES / "live-episode-v2"
    episode = load_policy(folder / "policy").restore(folder / "episode.safetensors")
    with pytest.raises(InputError, match="an earlier release decided 'first'"):
        episode.cancel("first")
    episode.end_job("first", "2025-04-01T09:30")
    assert episode.decide({"ann": 1}, duration=60, time="2025-04-01T09:30").resource == "ann"


def test_a_saved_episode_of_version_3_opens():
    """Greedy, returning: ann declined a, which bo took and which paid 3. Her job b was cancelled."""
    policy = load_policy(FIXTURES / "live-episode-v2" / "policy")
    episode = policy.restore(FIXTURES / "live-episode-v3" / "episode.safetensors")
    episode.cancel("b")
    assert (episode.status().value, episode.status().decided) == (3, 2)
    assert [(one.resource, one.gain) for one in episode.decline("a", resource="ann").scores] == [("bo", 2)]
    episode.cancel("a")
    assert [one.left for one in episode.status().resources.values()] == [1, 1]


def test_a_state_file_of_version_3_opens(site, tmp_path):
    """That of version 2, with no snapshot since: the trip b was cancelled, and the cab moved to b."""
    shutil.copy(FIXTURES / "served-v3" / "served.db", tmp_path)
    exported = read_served(tmp_path / "served.db", with_open=True)
    assert (exported.earned.tolist(), exported.episodes.cancelled_after[1]) == ([5, 0], 60)
    served = site()
    served.post("/episodes/monday/move", {"vehicle": "cab", "place": "a", "id": "m"})
    status = served.get("/episodes/monday").json()
    assert (status["value"], status["resources"]["cab"]["place"]) == (5, "b")


@pytest.mark.parametrize(
    ("change", "message"),
    [("PRAGMA user_version = 4", "format version 4"), ("PRAGMA application_id = 0", "did not write it")],
)
def test_a_newer_or_foreign_state_file_is_refused_untouched(tmp_path, change, message):
    path = Path(shutil.copy(FIXTURES / "served-v1" / "served.db", tmp_path))
    with closing(sqlite3.connect(path)) as connection:
        connection.execute(change)
    before = path.read_bytes()
    with pytest.raises(InputError, match=message), open_database(path, to_serve=True):
        pass
    assert path.read_bytes() == before
