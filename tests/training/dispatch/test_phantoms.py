"""The network that moves vehicles, and the phantoms that it learns from."""

from dataclasses import replace

import numpy as np
import pytest

from matchwright.data.arrays import NONE, SECOND
from matchwright.policies.rollout import rollout
from matchwright.policies.store import fingerprint
from matchwright.training.dispatch.days import ForecastDays
from matchwright.training.dispatch.phantoms import STEP, fill_targets, phantom_steps
from matchwright.training.settings import TrainingConfig
from matchwright.training.trainer import make_trainer
from matchwright.tuning.trial import NullTrial
from tests.support.cities import MOVING, fitted, is_weekend, mornings, random_network, with_shifts
from tests.support.timed import rides

TRAIN, HELD_OUT = mornings(20, "train"), mornings(40, "validation")


def trained(train, problem, steps):
    trainer = make_trainer(train, train.take([0]), np.ones(1), problem, None, TrainingConfig(), 0)
    return trainer.export(NullTrial(steps=steps, seed=0).run(trainer).checkpoint)


def test_a_target_is_the_discounted_reward_and_then_a_mix_of_the_worth_and_what_happened():
    steps = np.zeros(4, STEP)
    steps["time"], steps["earlier"] = [0, 0, 1, 2], [NONE, NONE, 0, 2]
    steps["reward"], steps["worth"], steps["target"] = [0, 0, 4, 2], [9, 9, 8, 6], np.nan
    fill_targets(steps, np.log(2), np.log(4))
    last = (2 + 6) / 2
    assert steps["target"] == pytest.approx([(4 + 8 + (last - 8) / 4) / 2, np.nan, last, np.nan], nan_ok=True)


def test_phantoms_change_no_real_decision():
    days = with_shifts(TRAIN)
    run = ForecastDays(fitted("moving price"), days)
    jobs = run.draw_days(3, np.random.default_rng(0))
    alone = jobs.copy()
    assert len(run.rollout(alone))
    choices = run.log["choice"].tolist()
    steps, rows = phantom_steps(run, jobs, 8, 0.3)
    assert run.log["choice"].tolist() == choices and jobs["value"].tolist() == alone["value"].tolist()
    assert len(steps) == len(rows) > 100 and np.isfinite(rows).all() and steps["reward"].max() > 0


def test_a_drawn_day_has_the_origins_of_its_kind_of_day_and_real_trips_from_them():
    days = replace(TRAIN, origin=np.where(is_weekend(TRAIN.time), 5, TRAIN.origin % 2).astype(np.int32))
    run = ForecastDays(random_network(MOVING, days), days)
    run.draw_days(20, np.random.default_rng(0))
    drawn, real = run.requests, zip(days.origin, days.destination, days.trip_value, strict=True)
    assert 0 < is_weekend(drawn["time"]).mean() < 1
    assert np.mean((drawn["origin"] == 5) == is_weekend(drawn["time"])) > 0.9
    assert set(drawn[["origin", "destination", "value"]].tolist()) <= set(real)


def test_it_learns_to_drive_back_where_that_pays_and_only_there():
    """Every half hour someone rides from a to b, ten minutes away, and will not wait."""
    requests = [(1800 * number + 900, 0, 1, 10, 600) for number in range(12)]
    problem = replace(MOVING, max_wait=0, move_every=300)
    for cost, best in ((1.0, 12 * 10 - 11), (30.0, 10)):
        day = rides(requests, [0], [[0, 600], [600, 0]], cost=cost * (1 - np.eye(2)))
        day = replace(day, end=day.start + 6 * 3600 * SECOND)
        assert best - 2 <= rollout(trained(day, problem, 200), day).value[0] <= best


def test_it_beats_the_rules_and_depends_on_the_seed_alone():
    network = rollout(trained(TRAIN, MOVING, 600), HELD_OUT).value
    for rule in ("planned", "flow"):
        gains = network - rollout(fitted(rule), HELD_OUT).value
        assert gains.mean() > 2 * gains.std() / np.sqrt(len(gains))
    assert fingerprint(trained(TRAIN, MOVING, 20)) == fingerprint(trained(TRAIN, MOVING, 20))
