from dataclasses import replace
from pathlib import Path

import numpy as np

from matchwright.data.arrays import from_matrices
from matchwright.data.seen import Seen, episode_keys
from tests.support.timed import rides
from tests.support.traps import daily, traps

FIXTURES = Path(__file__).parents[1] / "fixtures"


def test_time_finds_seen_days_whatever_their_ids_and_values():
    seen = Seen.of(daily(traps(4, seed=1))) | Seen.of(daily(traps(1, seed=2), first_day=6))
    assert seen.touches(daily(traps(6), first_day=2)).tolist() == [True, True, False, False, True, False]


def test_times_that_restart_in_each_episode_do_not_make_all_seen():
    log = traps(6)
    log = replace(log, time=log.steps())
    assert np.flatnonzero(Seen.of(log.take([1, 4])).touches(log)).tolist() == [1, 4]


def test_days_of_trips_differ_by_their_places():
    there, back = (rides([(0, a, 1 - a, 5, 60)], [0], [[0, 60], [60, 0]]) for a in (0, 1))
    assert episode_keys(there) != episode_keys(back)


def test_a_log_without_time_is_recognised_when_cut_elsewhere():
    arrivals = np.random.default_rng(0).random((2000, 3))
    seen = Seen.of(from_matrices(arrivals[:1000].reshape(4, 250, 3)))
    shifted = from_matrices(arrivals[600:1800].reshape(4, 300, 3))
    assert seen.touches(shifted).tolist() == [True, True, False, False]


def test_short_episodes_without_time_are_recognised_whole(tmp_path):
    log = traps(10)
    Seen.of(log.take([1, 4])).save(tmp_path)
    assert np.flatnonzero(Seen.read(tmp_path).touches(log)).tolist() == [1, 4]


def test_a_first_version_record_of_seen_episodes_still_recognises_them():
    arrivals = (np.arange(400 * 2).reshape(400, 2) / 7) % 11 + np.arange(400)[:, None]
    seen = Seen.read(FIXTURES / "seen-v1")
    assert seen.spans.tolist() == [[0, 199]]
    assert seen.touches(from_matrices(arrivals.reshape(4, 100, 2))).tolist() == [True, True, False, False]
