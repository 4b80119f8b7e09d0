import random
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load, save
from torch import nn

from examples import tune_classifier
from matchwright.tuning import (
    Tuner,
    TuneSettings,
    TuningError,
    pack_checkpoint,
    read_journal,
    replay,
    restore_checkpoint,
    run_trial,
    save_checkpoint,
    tune,
)
from matchwright.tuning.checkpoints import as_safetensors, read_extra

FIXTURE = Path(__file__).parents[1] / "fixtures" / "checkpoint-v1" / "checkpoint.safetensors"


def learner(lr):
    model = nn.Linear(1, 1, bias=False)
    nn.init.zeros_(model.weight)
    return model, torch.optim.Adam(model.parameters(), lr=lr)


def step(model, optimizer):
    """The gradient is always 1, so Adam moves the weight by exactly its learning rate."""
    before = model.weight.item()
    model.weight.grad = torch.ones(1, 1)
    optimizer.step()
    return before - model.weight.item()


@pytest.mark.parametrize(("built_with", "hyperparameters"), [(0.01, None), (0.3, {"lr": 0.01})])
def test_a_mutated_learning_rate_is_in_effect_after_a_restore(built_with, hyperparameters):
    donor = learner(0.5)
    torch.optim.lr_scheduler.LambdaLR(donor[1], lambda _: 1)
    step(*donor)
    model, optimizer = learner(built_with)
    restore_checkpoint(pack_checkpoint(*donor), model, optimizer, hyperparameters)
    torch.optim.lr_scheduler.LambdaLR(optimizer, lambda _: 1)
    assert model.weight.item() == pytest.approx(-0.5)
    assert step(model, optimizer) == pytest.approx(0.01, rel=1e-4)
    assert optimizer.state[model.weight]["step"] == 2


def test_a_setting_that_does_not_take_is_an_error():
    model, optimizer = learner(0.01)
    optimizer.register_state_dict_post_hook(lambda _, state: state["param_groups"][0].update(lr=0.5))
    with pytest.raises(TuningError, match=r"lr is 0\.5 after the restore, not 0\.01"):
        restore_checkpoint(FIXTURE.read_bytes(), model, optimizer)


def test_version_one_opens_whole():
    model, optimizer = learner(0.5)
    extra = restore_checkpoint(FIXTURE.read_bytes(), model, optimizer)
    assert model.weight.item() == pytest.approx(-0.5)
    assert optimizer.state[model.weight]["exp_avg"].item() == pytest.approx(0.1)
    assert extra["array"].tolist() == [0, 1, 2] and isinstance(extra["array"], np.ndarray)
    assert extra["nested"] == {1: (2.5, None), "list": ["a"]}
    assert pack_checkpoint(model, optimizer, extra) == pack_checkpoint(model, optimizer, extra)


def test_version_two_opens_whole():
    model, optimizer = learner(0.5)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
    checkpoint = (FIXTURE.parents[1] / "checkpoint-v2" / FIXTURE.name).read_bytes()
    extra = restore_checkpoint(checkpoint, model, optimizer, schedulers=scheduler)
    assert (model.weight.item(), step(model, optimizer)) == pytest.approx((-0.5, 0.25), rel=1e-4)
    assert scheduler.last_epoch == 1 and extra == {"seen": {1, 2}}


def test_version_three_opens_whole_and_only_training_takes_its_random_state():
    """It was packed with all three generators seeded by 7."""
    checkpoint = (FIXTURE.parents[1] / "checkpoint-v3" / FIXTURE.name).read_bytes()
    model, optimizer = learner(0.5)
    before = torch.get_rng_state()
    restore_checkpoint(checkpoint, model)
    assert torch.equal(torch.get_rng_state(), before)
    restore_checkpoint(checkpoint, model, optimizer)
    assert model.weight.item() == pytest.approx(-0.5)
    assert torch.rand(()) == torch.rand((), generator=torch.Generator().manual_seed(7))
    assert random.random() == random.Random(7).random()
    assert np.random.rand() == np.random.RandomState(7).rand()  # noqa: NPY002


def test_tensors_are_written_as_safetensors_writes_them():
    grid = torch.arange(12.0).reshape(3, 4)
    tensors = {
        "scalar": grid[1, 1],
        "column": grid[:1, 2],
        "empty": grid[:0],
        "rows": grid[1:],
        "mask": grid > 4,
    }
    tensors |= {str(dtype): grid.to(dtype) for dtype in (torch.bfloat16, torch.float64, torch.int8)}
    theirs = load(
        save({name: tensor.clone().reshape(-1).view(tensor.shape) for name, tensor in tensors.items()})
    )
    torch.testing.assert_close(load(b"".join(as_safetensors(tensors, {}))), theirs, rtol=0, atol=0)


def test_a_file_holds_the_packed_bytes_and_what_was_restored_outlasts_it(tmp_path):
    donor, (model, optimizer) = learner(0.5), learner(0.01)
    step(*donor)
    file = save_checkpoint(tmp_path / "saved", *donor, {"seen": torch.arange(3)})
    assert file.read_bytes() == pack_checkpoint(*donor, {"seen": torch.arange(3)})
    extra = restore_checkpoint(file, model, optimizer)
    assert read_extra(file)["seen"].tolist() == [0, 1, 2]
    with file.open("r+b") as opened:
        opened.write(bytes(file.stat().st_size))
    assert (model.weight.item(), step(model, optimizer)) == pytest.approx((-0.5, 0.01), rel=1e-4)
    assert extra["seen"].tolist() == [0, 1, 2]
    for content in (b"", b"junk", pack_checkpoint(*donor)[:-3]):
        file.write_bytes(content)
        with pytest.raises(TuningError, match="damaged"):
            restore_checkpoint(file, model)


@pytest.mark.parametrize("place", ["checkpoint", "checkpoint_file"])
@pytest.mark.parametrize("schedule", ["linear", "one cycle", "in extra"])
def test_a_start_gives_only_its_weights(schedule, place):
    def trainer(trial):
        model, optimizer = learner(0.1)
        if schedule == "one cycle":
            scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, trial.total, cycle_momentum=False)
        else:
            scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, trial.total)
        given = {} if schedule == "in extra" else {"schedulers": scheduler}
        if (extra := restore_checkpoint(getattr(trial, place), model, optimizer, **given)) and not given:
            scheduler.load_state_dict(extra["scheduler"])
        for _ in range(trial.start, trial.stop):
            step(model, optimizer)
            scheduler.step()
        checkpoint = pack_checkpoint(model, optimizer, {"scheduler": scheduler.state_dict()}, **given)
        trial.report_evaluation(trial.stop, {"score": model.weight.item()}, checkpoint)

    settings = TuneSettings(enabled=False, epochs=2, steps=5)
    first = tune(trainer, settings)
    again = tune(trainer, settings, start=first.checkpoint)
    assert first.best.score < -0.3 and again.best.score == pytest.approx(2 * first.best.score)
    assert replay(trainer, again.journal, start=first.checkpoint).checkpoint == again.checkpoint


@pytest.mark.filterwarnings("ignore:Sparse .* is in beta")
def test_extra_comes_back_as_it_was_packed():
    matrix = torch.eye(4)
    tensors = [matrix.to_sparse(), matrix.to_sparse_csr(), matrix.to_sparse_bsr((2, 2)), matrix * 1j]
    others = {"dtype": torch.bfloat16, "device": torch.device("cpu"), "bytes": b"\0", "best": float("inf")}
    extra = restore_checkpoint(pack_checkpoint(nn.ReLU(), extra={"tensors": tensors} | others), nn.ReLU())
    torch.testing.assert_close(extra.pop("tensors"), tensors, rtol=0, atol=0)
    assert extra == others


def test_extra_is_read_as_arrays():
    assert read_extra(FIXTURE.read_bytes())["array"].tolist() == [0, 1, 2]
    weights = read_extra(pack_checkpoint(nn.ReLU(), extra={"best": {"w": torch.ones(2)}}))["best"]["w"]
    assert isinstance(weights, np.ndarray) and weights.tolist() == [1, 1]


def test_tied_weights_pack():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    model[1].weight = model[0].weight
    copy = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    restore_checkpoint(pack_checkpoint(model), copy)
    assert torch.equal(copy[1].weight, model[0].weight)


def test_mistakes_are_explained():
    model, optimizer = learner(0.1)
    checkpoint = FIXTURE.read_bytes()
    for content, message in [
        (checkpoint[:-3], "damaged"),
        (b"junk", "damaged"),
        (checkpoint.replace(b'version\\": 1', b'version\\": 9'), "version 9.*Upgrade"),
        (pack_checkpoint(nn.Linear(3, 1)), "does not fit the model.*frozen"),
    ]:
        with pytest.raises(TuningError, match=message):
            restore_checkpoint(content, model)
    with pytest.raises(TuningError, match="Did you mean 'weight_decay'"):
        restore_checkpoint(None, model, optimizer, {"weightdecay": 0.1})
    with pytest.raises(TuningError, match="extra/when: a object cannot go in a checkpoint"):
        pack_checkpoint(model, extra={"when": object()})


def test_the_example_learns_and_its_schedule_replays(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["tune_classifier.py", "--out", str(tmp_path), "--steps", "30"])
    tune_classifier.main()
    assert float(capsys.readouterr().out.split("Held-out accuracy: ")[1].split()[0]) > 0.9
    assert {path.stem for path in tmp_path.glob("*.png")} == {"lineage", "schedules", "ranks"}
    journal = read_journal(tmp_path)
    trainer = tune_classifier.Classifier(tune_classifier.spirals(2000, 1), tune_classifier.spirals(1000, 2))
    assert replay(trainer, journal).entry.score == journal.best().score


@pytest.mark.parametrize("allocate", [torch.empty, np.empty])
def test_a_config_too_large_for_memory_is_infeasible(allocate):
    entry = run_trial(lambda trial: allocate(2**58), Tuner(TuneSettings(population=1)).ask()[0]).entry
    assert (entry.ending, entry.reason) == ("infeasible", "it ran out of memory")
