from pathlib import Path

import pytest

from matchwright.tuning import TuningError, tune
from matchwright.tuning.memory import PastTuning, read_memory, recall, shipped_prior, write_memory
from tests.tuning import toys

FIXTURE = Path(__file__).parents[1] / "fixtures" / "memory-v1" / "tunings.jsonl"


def test_a_memory_holds_what_its_journal_gave(tmp_path):
    past = PastTuning.of_journal(tune(toys.planted, toys.settings(generations=2)).journal)
    write_memory(tmp_path / "memory.jsonl", [past])
    (again,) = read_memory(tmp_path / "memory.jsonl")
    assert again.ranks == pytest.approx(past.ranks, rel=1e-3)
    assert again.configs == [pytest.approx(config, rel=1e-3) for config in past.configs]


def test_a_config_ranks_by_how_far_it_was_kept_and_then_by_its_score():
    trials = [
        ({"v": 1}, 4, 9.0),
        ({"v": 2}, 4, 1.0),
        ({"v": 3}, 4, 2.0),
        ({"v": 2}, 8, 0.5),
        ({"v": 4}, 8, None),
    ]
    assert PastTuning.of_trials(trials).ranks == pytest.approx([2 / 3, 1, 1 / 3, 0])


def test_the_nearest_tasks_of_the_same_kind_are_recalled_nearest_last():
    features = {
        "far": {"kind": "a", "size": 9.0},
        "near": {"kind": "a", "size": 2.5},
        "another kind": {"kind": "b", "size": 2.0},
        "other features": {"kind": "a", "size": 2.0, "cost": 0.0},
        "middling": {"kind": "a", "size": 0.0},
    }
    memory = [PastTuning([], [], name, theirs) for name, theirs in features.items()]

    def tasks(ours, count):
        return [tuning.task for tuning in recall(memory, ours, count)]

    assert tasks({"kind": "a", "size": 2.0}, 2) == ["middling", "near"]
    assert tasks({"kind": "a", "size": 2.0}, 9) == ["far", "middling", "near"]
    assert tasks({"kind": "c", "size": 2.0}, 9) == []


def test_version_one_opens_whole():
    (tuning,) = read_memory(FIXTURE)
    assert (tuning.task, tuning.features) == ("toy", {"kind": "toy", "size": 1.5})
    assert tuning.configs[tuning.ranks.index(1)] == {"mix": 0.7, "optimizer.lr": 0.01}


def test_version_two_opens_whole():
    (tuning,) = read_memory(FIXTURE.parents[1] / "memory-v2" / "tunings.jsonl")
    assert tuning == PastTuning([{"lr": 0.1}, {"lr": 0.01}], [0, 1], "toy", {"size": 1.5})


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('"version":1', '"version":3', "version 3"),
        ("matchwright-memory", "other", "no memory of tunings"),
        (",0.7,0.01]]", "]]", "damaged"),
    ],
)
def test_a_newer_or_damaged_memory_is_refused(tmp_path, old, new, said):
    (tmp_path / "memory.jsonl").write_text(FIXTURE.read_text().replace(old, new))
    with pytest.raises(TuningError, match=said):
        read_memory(tmp_path / "memory.jsonl")


def test_the_shipped_prior_holds_the_taught_families_and_none_that_judges_it():
    from benchmarks.tuner.held_out import HELD_OUT
    from benchmarks.tuner.taught import TAUGHT

    assert {past.task for past in shipped_prior()} == {kind.__name__ for kind in TAUGHT}
    assert {past.is_finish for past in shipped_prior()} == {False, True}
    assert not set(TAUGHT) & set(HELD_OUT)
