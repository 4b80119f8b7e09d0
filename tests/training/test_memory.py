import pytest

from matchwright.data.generators import generate
from matchwright.data.generators.settings import GeneratorSettings
from matchwright.problems import Problem
from matchwright.training.memory import FILE, remembered, task_features
from matchwright.training.settings import DEFAULT_SPACE, TrainingConfig
from matchwright.tuning import Tuner, TuneSettings
from matchwright.tuning.memory import read_memory

TASKS = {
    "one-shot": (Problem(), "er"),
    "returns": (Problem(returning=True), "couriers"),
    "fleet": (Problem("dispatch", max_wait=300), "city"),
}


def features_of(kind):
    problem, generator = TASKS[kind]
    train = generate(GeneratorSettings(name=generator, resources=12, arrivals=80), problem, 3, 0, "train")
    return task_features(train, problem, TrainingConfig(), seconds=16)


@pytest.mark.parametrize("kind", TASKS)
def test_a_task_recalls_tunings_of_its_own_kind(kind):
    own = [tuning for tuning in read_memory(FILE) if tuning.features["kind"] == kind]
    recalled = remembered(features_of(kind))
    assert len(recalled) >= 5
    assert all(tuning in own for tuning in recalled)


@pytest.mark.parametrize("kind", ["one-shot", "fleet"])
def test_the_memory_picks_every_other_config_of_the_first_wave(kind):
    config, memory = TrainingConfig().model_dump(mode="json"), remembered(features_of(kind))
    records = Tuner(TuneSettings(space=DEFAULT_SPACE), config, history=memory).ask()
    assert [record.plan.picked for record in records] == ["base", *["draw", "model"] * 3, "draw"]
