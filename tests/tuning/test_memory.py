from pathlib import Path

import pytest

from matchwright.tuning import Tuner, TuningError, tune
from matchwright.tuning.memory import PastTuning, read_memory, recall, write_memory
from tests.tuning import toys

FIXTURE = Path(__file__).parents[1] / "fixtures" / "memory-v1" / "tunings.jsonl"


def test_a_memory_steers_as_the_journals_that_it_was_made_of(tmp_path):
    plain = toys.settings(cost_model={"enabled": False}, generations=2)
    journals = [tune(toys.planted, plain, seed=seed).journal for seed in range(6)]
    write_memory(tmp_path / "memory.jsonl", [PastTuning("toy", {}, journal) for journal in journals])
    remembered = [tuning.journal for tuning in read_memory(tmp_path / "memory.jsonl")]
    assert [journal.ranks() for journal in remembered] == [journal.ranks() for journal in journals]
    plans = [record.plan for record in Tuner(toys.settings(), history=remembered).ask()]
    picks = [toys.quality(plan.config) for plan in plans if plan.picked == "model"]
    assert len(picks) >= 4
    assert sum(picks) / len(picks) > -0.2  # a uniform draw averages about -0.8


def test_the_nearest_tasks_of_the_same_kind_are_recalled_nearest_last():
    features = {
        "far": {"kind": "a", "size": 9.0},
        "near": {"kind": "a", "size": 2.5},
        "another kind": {"kind": "b", "size": 2.0},
        "other features": {"kind": "a", "size": 2.0, "cost": 0.0},
        "middling": {"kind": "a", "size": 0.0},
    }
    memory = [PastTuning(name, theirs, journal=name) for name, theirs in features.items()]
    assert recall(memory, {"kind": "a", "size": 2.0}, 2) == ["middling", "near"]
    assert recall(memory, {"kind": "a", "size": 2.0}, 9) == ["far", "middling", "near"]
    assert recall(memory, {"kind": "c", "size": 2.0}, 9) == []


def test_version_one_opens_whole():
    (tuning,) = read_memory(FIXTURE)
    assert (tuning.task, tuning.features) == ("toy", {"kind": "toy", "size": 1.5})
    best = tuning.journal.best()
    assert (best.name, best.parent, best.start, best.stop, best.score) == ("g01-m01", "g00-m01", 10, 20, 0.9)
    assert best.config == {"mix": 0.7, "optimizer": {"lr": 0.01}}
    assert tuning.journal.ranks() == {"g00-m00": 1, "g00-m01": 0, "g01-m00": 0, "g01-m01": 1}


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('"version":1', '"version":2', "version 2"),
        ("matchwright-memory", "other", "no memory of tunings"),
        (",0.7,0.01]]", "]]", "damaged"),
    ],
)
def test_a_newer_or_damaged_memory_is_refused(tmp_path, old, new, said):
    (tmp_path / "memory.jsonl").write_text(FIXTURE.read_text().replace(old, new))
    with pytest.raises(TuningError, match=said):
        read_memory(tmp_path / "memory.jsonl")
