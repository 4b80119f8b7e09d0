"""The price network of returning resources, and the paired branches that it is fitted to."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from matchwright.data.arrays import LATEST, owners
from matchwright.data.wall_clock import DAY
from matchwright.errors import InputError
from matchwright.policies.matching.features import JOBS
from matchwright.policies.matching.simulation import Simulation, feature_names
from matchwright.policies.rollout import rollout
from matchwright.policies.store import read_policy
from matchwright.problems import Problem
from matchwright.readers import Source, read_episodes
from matchwright.training.matching.branches import STATES, play_with_branches
from matchwright.training.matching.training_set import PolicyTemplate, other_days
from matchwright.training.models import build_model, weights_of
from matchwright.training.settings import NetworkSettings, TrainingConfig, check_training
from matchwright.training.trainer import PolicyTrainer
from matchwright.tuning.trial import NullTrial

RETURNING = Problem(returning=True)
STORED = Path(__file__).parents[1] / "fixtures/returning-policy-v3"
HOUR = DAY // 24


def morning(*jobs, capacity=1):
    """A job is its time, its value, its stated minutes and its real ones."""
    edges = pl.DataFrame(jobs, ["time", "value", "duration", "actual_duration"], orient="row")
    edges = edges.with_row_index("arrival").with_columns(
        time="2025-03-03 " + pl.col("time"), resource=pl.lit("a")
    )
    return read_episodes(Source(path=edges, cut="day", duration_unit="minutes", capacity=capacity), RETURNING)


def lessons_of_greedy(day):
    """An untrained network whose anchor charges nothing takes whatever it can."""
    template = PolicyTemplate(day, RETURNING, None, 0)
    policy = template.policy(NetworkSettings(), weights_of(build_model(template, NetworkSettings())))
    policy = replace(policy, fitted={**policy.fitted, "prices": 0 * policy.fitted["prices"]})
    return policy, *play_with_branches(Simulation(policy, day, env_count=STATES, keep_log=True), 0, 0, 1.0)


def test_a_job_costs_what_it_keeps_its_resource_from():
    day = morning(("08:00", 2, 60, 60), ("08:30", 9, 20, 20), ("09:10", 4, 10, 10), ("09:15", 5, 10, 10))
    policy, lessons, _, value = lessons_of_greedy(day)
    assert value == 2 + 4
    # The 2 blocks the 9 and the 4 blocks the 5, and a price of 0 is wrong by that much.
    assert lessons["error"] * policy.settings["rate"] == pytest.approx([9, 5])


def test_a_job_that_outlasts_the_branches_counts_for_the_time_that_it_has_run():
    day = morning(("08:00", 2, 10, 10), ("08:05", 9, 30, 140))
    policy, lessons, _, _ = lessons_of_greedy(day)
    # They end 1.5 usual jobs of 20 minutes after 08:10, when the 9 has run for 35 of its 140 minutes.
    assert lessons["error"] * policy.settings["rate"] == pytest.approx([9 / 4])


def test_the_network_sees_when_jobs_are_due_and_not_when_they_will_end():
    day = morning(("08:00", 5, 30, 90), ("08:00", 5, 60, 25), ("08:20", 5, 20, 20), capacity=3)
    policy, _, rows, _ = lessons_of_greedy(day)
    seen = dict(zip(feature_names(policy), rows[2], strict=False))
    # The two are due in 10 and 40 minutes, so they outlast half and all of the 20 that are offered.
    assert (seen["first_overlap"], seen["own_overlap"], seen["all_overlap"]) == pytest.approx((0, 0.5, 1))


def test_the_network_sees_whether_the_latest_jobs_were_quick():
    """The usual job pays 5 for 20 minutes. Each arrival moves a mean by a thirtieth of its distance."""
    day = morning(("08:00", 5, 10, 10), ("08:01", 5, 30, 30), capacity=2)
    policy, _, rows, _ = lessons_of_greedy(day)
    seen = dict(zip(feature_names(policy), rows[0], strict=False))
    assert (seen["recent_length"], seen["recent_gain_rate"]) == pytest.approx((1 - 12 / 90, 16 / 90 - 0.5))


def test_other_days_keep_the_habits_of_their_kind_and_move_with_their_shifts():
    monday = pl.DataFrame({"time": ["2025-03-03 08:00", "2025-03-03 08:30"], "value": [2, 9]})
    tuesday = pl.DataFrame({"time": ["2025-03-04 08:00", "2025-03-04 08:30"], "value": [3, 4]})
    sunday = pl.DataFrame({"time": ["2025-03-09 15:00"], "value": [7]})
    edges = pl.concat([monday, tuesday, sunday]).with_row_index("arrival")
    days = read_episodes(
        Source(path=edges.with_columns(resource=pl.lit("a"), duration=600), cut="day"), RETURNING
    )
    days = days.take(np.flatnonzero(days.arrival_counts))
    days = replace(days, shift_start=days.start + HOUR, shift_end=np.full(3, LATEST))
    pool = other_days(days, 3000, 600.0, 0)
    RETURNING.check(pool)

    moved, episode = pool.start - np.tile(days.start, 1000), owners(pool.arrival_start)
    assert set(moved / DAY) == set(range(7)) and np.mean(moved > 0) == pytest.approx(0.3, abs=0.02)
    assert np.array_equal(pool.shift_start, pool.start + HOUR) and np.all(pool.shift_end == LATEST)
    assert pool.arrival_counts.reshape(-1, 3).mean(axis=0) == pytest.approx([2, 2, 1], rel=0.1)
    hour = (pool.time - pool.start[episode]) / HOUR
    for source, values, usual_hour in ((0, {2, 9, 3, 4}, 8.25), (2, {7}, 15.0)):
        assert set(pool.value[episode % 3 == source]) == values
        assert hour[episode % 3 == source].mean() == pytest.approx(usual_hour, abs=0.03)


def test_a_stored_network_decides_as_it_did():
    day = morning(
        *((f"08:{2 * step:02}", 1 + step * 7 % 5, *[5 + step * 11 % 30] * 2) for step in range(30)),
        capacity=3,
    )
    assert np.flatnonzero(rollout(read_policy(STORED), day).choice == 0).tolist() == [
        0,
        1,
        2,
        3,
        7,
        9,
        16,
        17,
        21,
        24,
    ]


def test_it_goes_on_from_a_checkpoint_that_lacks_those_inputs(monkeypatch):
    day = morning(("08:00", 2, 60, 60), ("08:30", 9, 20, 20))
    trainer = PolicyTrainer(day, day, np.array([9.0]), RETURNING, None, TrainingConfig(), 0)
    with_jobs = PolicyTemplate.policy

    def as_released(*arguments):
        policy = with_jobs(*arguments)
        return replace(
            policy, settings={key: one for key, one in policy.settings.items() if key != "sees_jobs"}
        )

    with monkeypatch.context() as patch:
        patch.setattr(PolicyTemplate, "policy", as_released)
        old = NullTrial(steps=1).run(trainer).checkpoint
        assert not {*JOBS._fields} & {*feature_names(trainer.export(old))}
    new = NullTrial(steps=1, checkpoint=old).run(trainer).checkpoint
    assert {*JOBS._fields} <= {*feature_names(trainer.export(new))}


@pytest.mark.parametrize("problem", [Problem(), Problem(returning=True, must_accept=True)])
def test_branches_need_returns_and_skips(problem):
    with pytest.raises(InputError, match="'paired' needs"):
        check_training(TrainingConfig(learner={"credit": "paired"}), problem)
