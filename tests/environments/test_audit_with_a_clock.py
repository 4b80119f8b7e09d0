"""The audit of returns, shifts and dispatch, on episodes small enough to follow by hand."""

import numpy as np
import pytest

from matchwright.data.arrays import SKIP
from matchwright.environments.audit import AuditError, audit
from matchwright.problems import Problem
from tests.support.timed import RETURNING, jobs, rides

TRAVEL = [[0, 60], [np.inf, 0]]


def waiting(seconds):
    return Problem("dispatch", max_wait=seconds)


def test_a_use_is_back_at_the_very_end_of_its_job_and_not_before():
    episode = jobs([0, 29.999999, 30], [[5], [7], [11]], 30)
    assert audit(episode, RETURNING, [0, SKIP, 0]) == 16
    with pytest.raises(AuditError, match=r"arrival 1: it uses 1\.0 of resource '0', which has 0\.0 left"):
        audit(episode, RETURNING, [0, 0, SKIP])


def test_each_job_gives_back_its_own_use():
    episode = jobs(
        [0, 1, 5, 5], [[1], [2], [4], [8]], [[9], [2], [9], [9]], 0.3, [[0.1], [0.2], [0.2], [0.3]]
    )
    assert audit(episode, RETURNING, [0, 0, 0, SKIP]) == 7
    with pytest.raises(AuditError, match=r"has 0\.2 left"):
        audit(episode, RETURNING, [0, 0, SKIP, 0])


def test_the_actual_duration_decides_the_return():
    assert audit(jobs([0, 10], [[1], [2]], 60, actual=10), RETURNING, [0, 0]) == 3
    with pytest.raises(AuditError, match="left"):
        audit(jobs([0, 10], [[1], [2]], 10, actual=60), RETURNING, [0, 0])


@pytest.mark.parametrize(
    ("episode", "problem"),
    [
        (jobs([9, 10, 19, 20], [[1]] * 4, 5, shifts=[(10, 20)]), RETURNING),
        (
            rides([(time, 0, 0, 1, 5) for time in (9, 10, 19, 20)], [0], TRAVEL, shifts=[(10, 20)]),
            waiting(60),
        ),
    ],
)
def test_a_shift_holds_its_start_but_not_its_end(episode, problem):
    assert audit(episode, problem, [SKIP, 0, 0, SKIP]) == 2
    with pytest.raises(AuditError, match="shift of '0' begins at 1970-01-01T00:00:10 UTC"):
        audit(episode, problem, [0, SKIP, SKIP, SKIP])
    with pytest.raises(AuditError, match="shift of '0' ended at 1970-01-01T00:00:20 UTC"):
        audit(episode, problem, [SKIP, SKIP, SKIP, 0])


def test_a_pick_up_waits_for_the_last_job_and_the_empty_drive_which_costs():
    episode = rides([(0, 0, 0, 5, 100), (40, 1, 1, 1, 10)], [0], TRAVEL, cost=[[0, 2.5], [0, 0]])
    assert audit(episode, waiting(120), [0, 0]) == 3.5
    assert audit(episode, waiting(60), [SKIP, 0]) == -1.5
    with pytest.raises(AuditError, match=r"pick up after 120\.0 seconds, and the longest wait is 119\.0"):
        audit(episode, waiting(119), [0, 0])


def test_a_third_job_must_wait_for_the_first_to_end():
    episode = rides([(time, 0, 0, 1, 10) for time in (0, 1, 9, 10)], [0], TRAVEL)
    assert audit(episode, waiting(1000), [0, 0, SKIP, 0]) == 3
    with pytest.raises(AuditError, match="arrival 2: vehicle '0' has two unfinished jobs"):
        audit(episode, waiting(1000), [0, 0, 0, SKIP])


def test_a_vehicle_stays_where_its_job_took_it_and_needs_a_route_from_there():
    episode = rides([(0, 0, 1, 1, 10), (500, 0, 0, 1, 10)], [0], TRAVEL)
    with pytest.raises(AuditError, match="no route from 'b' to 'a'"):
        audit(episode, waiting(1000), [0, 0])
    with pytest.raises(AuditError, match="position 1 is not among the 1 resources"):
        audit(episode, waiting(1000), [1, SKIP])
