"""Populations whose size changes, scouts, and the base config as a control."""

from pathlib import Path

import pytest

from matchwright.tuning import Tuner, TuningError, read_journal, replay, story, tune
from tests.tuning import toys

FIXTURE = Path(__file__).parents[1] / "fixtures" / "journal-v2"
POOR = {"optimizer": {"lr": 1e-5}, "mix": 0.0}
SCOUTS = toys.settings(population=4, generations=2, steps=8, scouts={"count": 10, "keep": 2})


def by_mix(trial):
    trial.report_evaluation(
        trial.stop, {"score": trial.config["mix"]}, f"{trial.name} {trial.total}".encode()
    )


def best_first(trials):
    return sorted(trials, key=lambda trial: -trial.score)


def test_the_best_scouts_start_afresh_beside_new_draws():
    result = tune(by_mix, SCOUTS)
    scouts, first = result.journal.members(0), result.journal.members(1)
    assert [(one.start, one.stop) for one in result.journal.trials] == [(0, 2)] * 10 + [(0, 8)] * 4 + [
        (8, 16)
    ] * 4
    assert [one.config for one in first[:2]] == [one.config for one in best_first(scouts)[:2]]
    assert [(one.parent, one.picked) for one in first] == [(None, "kept")] * 2 + [(None, "draw")] * 2
    assert (
        result.checkpoint.endswith(b" 16") and replay(by_mix, result.journal).checkpoint == result.checkpoint
    )


def test_a_population_drops_its_worst_and_grows_from_its_best():
    journal = tune(
        by_mix, toys.settings(sizes=[6, 3], population=5, generations=3, exploit={"share": 0})
    ).journal
    wide, narrow, grown = map(journal.members, range(3))
    assert {one.parent for one in narrow} == {one.name for one in best_first(wide)[:3]}
    assert [one.picked for one in narrow + grown] == ["kept"] * 6 + ["mutation"] * 2
    assert {one.parent for one in grown[3:]} == {best_first(narrow)[0].name}
    assert all(map(journal.is_closed, range(3)))


def test_a_changing_population_resumes_to_the_same_bytes(tmp_path):
    settings = SCOUTS.model_copy(update={"sizes": (6,)})
    for generations in (1, 2):
        toys.advance(Tuner(settings, folder=tmp_path / str(generations)), toys.planted, generations)
        resumed = tune(toys.planted, settings, folder=tmp_path / str(generations))
        assert toys.stored(resumed, tmp_path) == toys.stored(tune(toys.planted, settings), tmp_path)


@pytest.mark.parametrize("shape", [{}, {"sizes": [10, 9]}, {"scouts": {"count": 10}}])
def test_a_kept_base_config_trains_to_the_end_and_measures_the_gain(shape):
    result = tune(by_mix, toys.settings(keep_base=True, **shape), POOR)
    base = story(result.journal)["base"]
    assert (base["score"], base["gain"], base["to_the_end"]) == (0, result.best.score, True)
    assert [trial.config for trial in result.journal.schedule(base["trial"])] == [POOR] * 4
    assert result.base_checkpoint == f"{base['trial']} 40".encode()


def test_a_replaced_base_config_is_compared_where_it_last_trained():
    result = tune(by_mix, toys.settings(), POOR)
    told, first = story(result.journal), result.journal.members(0)
    assert (told["base"]["gain"], told["base"]["to_the_end"]) == (best_first(first)[0].score, False)
    assert told["new_configs"] == 7 + 3 * 2 and result.base_checkpoint is None
    with pytest.raises(TuningError, match="keep_base: the config has none"):
        Tuner(toys.settings(keep_base=True))


def test_version_two_opens_whole(tmp_path):
    journal = read_journal(FIXTURE)
    assert [len(journal.members(generation)) for generation in range(5)] == [3, 2, 1, 1, 0]
    assert journal.stop_reason.startswith("1 generation did not improve")
    assert replay(by_mix, journal).checkpoint == b"g03-m00 12"
    journal.save(tmp_path / "again.jsonl")
    assert (tmp_path / "again.jsonl").read_bytes() == (FIXTURE / "journal.jsonl").read_bytes()
