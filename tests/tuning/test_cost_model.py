import subprocess
import sys
from functools import partial

import numpy as np
import pytest

from matchwright.tuning import Tuner, story, tune
from matchwright.tuning.constraints import Constraints
from matchwright.tuning.experience import clear_standings
from matchwright.tuning.sampling import Guide, Sampler, Vacancy
from matchwright.tuning.space import Space
from tests.tuning import toys

LONG = toys.settings(generations=8)
PLAIN = toys.settings(generations=8, cost_model={"enabled": False})


def journals(trainer, seeds, settings=PLAIN):
    return [tune(trainer, settings, seed=seed).journal for seed in seeds]


def steering(runs):
    return np.array([[generation.steering for generation in journal.generations] for journal in runs])


@pytest.fixture(scope="module")
def history():
    return journals(toys.planted, range(100, 104))


def test_on_pure_noise_the_model_stays_out_and_the_run_is_plain_pbt():
    runs = journals(toys.noise, range(12), LONG)
    assert steering(runs).mean() < 0.1
    silent = np.flatnonzero(~steering(runs).any(axis=1))[0]
    plain = tune(toys.noise, PLAIN, seed=silent).journal
    assert [(t.config, t.score) for t in runs[silent].trials] == [(t.config, t.score) for t in plain.trials]
    assert not steering([tune(toys.noise, toys.settings(), seed=50, history=runs[:6]).journal]).any()


def test_on_a_planted_optimum_it_comes_to_steer_from_cold():
    steered = steering(journals(toys.planted, range(8), LONG))
    assert not steered[:, :2].any()
    assert steered.any(axis=1).mean() >= 0.5


def test_history_fills_the_first_population_near_the_optimum(history):
    plans = [record.plan for seed in range(4) for record in Tuner(LONG, seed=seed, history=history).ask()]
    by_pick = {
        pick: [toys.quality(plan.config) for plan in plans if plan.picked == pick]
        for pick in ("model", "draw")
    }
    assert len(by_pick["model"]) > 2 * len(by_pick["draw"]) > 0
    # A uniform draw averages about -0.8.
    assert np.mean(by_pick["model"]) > -0.15
    assert all(plan.predicted_rank is not None for plan in plans)


@pytest.mark.parametrize("direction", ["max", "min"])
def test_in_history_a_slight_lead_is_a_tie(direction):
    by_generation = [[0.0, 0.001, 0.002, 0.003, 0.004], [0.0, 1.0, 2.0, 2.1, 4.0]]

    def trainer(trial):
        generation, slot = (int(part[1:]) for part in trial.name.split("-"))
        score = by_generation[generation][slot]
        trial.report_evaluation(trial.stop, {"score": score if direction == "max" else -score}, b"state")

    journal = tune(trainer, toys.settings(population=5, generations=2, direction=direction)).journal
    # The best lead by 0.002 and by 2, so a lead under 0.25 is slight.
    assert {name: rank for name, rank in clear_standings(journal).items() if rank != 0.5} == {"g01-m04": 1.0}


def test_misleading_history_loses_its_trust(history):
    def opposite(trial):
        toys.reporting(-toys.quality(trial.config))(trial)

    steered = steering([tune(opposite, LONG, seed=seed, history=history).journal for seed in range(4)])
    assert steered[:, 0].all()
    assert steered[:, 1:4].mean() < 0.4


def test_history_from_a_different_space_still_helps(history, tmp_path):
    for index, journal in enumerate(history):
        journal.save(tmp_path / f"{index}.jsonl")
    space = {"optimizer": {"lr": [1e-5, 1e-4, 1e-3, 1e-2, 0.1, 1.0]}, "new": {"low": 0.0, "high": 1.0}}
    plans = [r.plan for r in Tuner(toys.settings(space=space), history=sorted(tmp_path.iterdir())).ask()]
    assert np.median([plan.config["optimizer"]["lr"] for plan in plans if plan.picked == "model"]) == 0.01
    unrelated = Tuner(toys.settings(space={"other": {"low": 0.0, "high": 1.0}}), history=history).ask()
    assert {(record.plan.picked, record.plan.predicted_rank) for record in unrelated} == {("draw", None)}


def test_it_learns_to_avoid_what_was_infeasible():
    def fragile(trial):
        if trial.config["optimizer"]["lr"] > 0.01:
            trial.infeasible("diverged")
        toys.planted(trial, best=-2.5)

    journal = tune(fragile, toys.settings(), history=journals(fragile, range(100, 106))).journal
    assert journal.generations[0].rejected["predicted infeasible"] > 0
    assert (
        np.mean([trial.ending == "infeasible" for trial in journal.trials if trial.picked == "model"]) < 0.2
    )


def test_the_story_correlates_the_stored_predictions_with_measured_ranks(history):
    runs = [tune(toys.planted, toys.settings(), seed=seed, history=history).journal for seed in range(8)]
    expected = [
        np.corrcoef([trial.predicted_rank for trial in run.trials], list(run.ranks().values()))[0, 1]
        for run in runs
    ]
    assert [story(run)["rank_correlation"] for run in runs] == pytest.approx(expected, abs=1e-4)
    # History puts every member near the optimum, so one run's correlation is mostly noise.
    assert np.mean(expected) > 0.1


def guided(measured=(), **changes):
    settings = toys.settings(**changes)
    space = Space(settings, {})
    sampler = Sampler(settings, space, Constraints(settings.constraints, space.known_keys, None))
    guide = Guide(
        merits=lambda codes: -abs(codes[:, 0] - 0.123) - abs(np.log(codes[:, 1] / 0.5)),
        infeasible=lambda codes: np.zeros(len(codes), bool),
        measured=np.reshape(measured, (-1, 2)),
    )
    config = sampler.guided_pick(
        Vacancy({}, mutate=False, has_weights=False), np.random.default_rng(0), guide
    )
    return config, guide.merits(space.encode([config]))[0], sampler


def test_evolution_improves_on_the_pool_within_the_constraints():
    assert guided()[1] > guided(sampling={"rounds": 0})[1] / 3
    assert 0.3 < guided(constraints=["mix > 0.3"])[0]["mix"] < 0.4


def test_measured_configs_join_the_pool_up_to_their_share():
    measured = [[0.9, 1e-5]] * 9 + [[0.123, 0.5]]
    assert guided(measured, sampling={"rounds": 0})[1] == 0
    assert guided(measured, sampling={"rounds": 0, "measured_share": 0.18})[1] < 0


def test_barren_batches_halve_the_target_until_the_pool_meets_it(caplog):
    with caplog.at_level("INFO", "matchwright.tuning"):
        config, _, sampler = guided(space={"a": [0, 1, 2], "b": {"low": 1, "high": 3}})
    assert [record.args[:2] for record in caplog.records] == [(9, 25), (9, 12), (9, 6)]
    assert (config, sampler.candidates) == ({"a": 0, "b": 1}, 9)


def test_nothing_heavy_is_imported_before_the_first_fit(pytestconfig):
    script = (
        "import sys; from tests.tuning import toys; from matchwright.tuning import tune;"
        "tune(toys.planted, toys.settings(generations=1));"
        "print([m for m in ('torch', 'xgboost', 'pandas', 'scipy', 'matplotlib') if m in sys.modules])"
    )
    run = partial(subprocess.run, capture_output=True, text=True, check=True, cwd=pytestconfig.rootpath)
    assert run([sys.executable, "-c", script]).stdout == "[]\n"
