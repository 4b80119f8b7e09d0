"""An unchanged config resumes exactly as an unbroken run, and a changed setting takes effect."""

import itertools
import random

import pytest
import torch
from torch import nn, optim
from torch.optim import lr_scheduler as torch_schedules
from torch.optim.swa_utils import SWALR

from matchwright.tuning import TuneSettings, TuningError, pack_checkpoint, restore_checkpoint, tune

STEPS = 12


class Counting(optim.Optimizer):
    """Keeps state in its groups, as D-Adaptation and Schedule-Free do."""

    def __init__(self, parameters, lr):
        super().__init__(parameters, {"lr": lr, "count": 0})

    @torch.no_grad()
    def step(self, closure):
        with torch.enable_grad():
            closure()
        for group in self.param_groups:
            group["count"] += 1
            group["travelled"] = group.get("travelled", 1.0) + group["lr"]
            for parameter in group["params"]:
                parameter -= group["lr"] * group["travelled"] / group["count"] * parameter.grad


class Versioned(nn.Module):
    """Its first version stored twice the scale, so loading without the version halves it."""

    _version = 2

    def __init__(self):
        super().__init__()
        self.register_buffer("scale", torch.ones(()))
        self.calls = 0

    def forward(self, inputs):
        self.calls += 1
        return inputs * self.scale * (1 + 1 / self.calls)

    def get_extra_state(self):
        return {"calls": self.calls}

    def set_extra_state(self, state):
        self.calls = state["calls"]

    def _load_from_state_dict(self, state, prefix, metadata, *others):
        if metadata.get("version", 1) < 2:
            state[f"{prefix}scale"] = state[f"{prefix}scale"] / 2
        super()._load_from_state_dict(state, prefix, metadata, *others)


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), Versioned(), nn.Tanh(), nn.Linear(4, 1))


def two_groups(parameters, lr):
    first, *others = parameters
    return optim.SGD([{"params": [first], "lr": lr / 2}, {"params": others}], lr, momentum=0.5)


WITH_MOMENTUM = [
    optim.Adam,
    optim.AdamW,
    optim.Adamax,
    optim.NAdam,
    optim.RAdam,
    two_groups,
    lambda parameters, lr: optim.Adam(parameters, lr, amsgrad=True),
    lambda parameters, lr: optim.Adam(parameters, torch.tensor(lr)),
    lambda parameters, lr: optim.RMSprop(parameters, lr, momentum=0.5, centered=True),
]
OPTIMIZERS = [
    *WITH_MOMENTUM,
    *(optim.Adadelta, optim.Adafactor, optim.Adagrad, optim.ASGD, optim.Rprop, Counting),
    lambda parameters, lr: optim.LBFGS(parameters, lr, max_iter=2),
    lambda parameters, lr: optim.Muon([one for one in parameters if one.ndim == 2], lr),
]
# Each takes the optimiser, the base rate and a length.
SCHEDULES = {
    "lambda": lambda o, lr, n: torch_schedules.LambdaLR(o, lambda step: n / (n + step)),
    "multiplicative": lambda o, lr, n: torch_schedules.MultiplicativeLR(o, lambda step: 1 - 1 / n),
    "step": lambda o, lr, n: torch_schedules.StepLR(o, n // 2, 0.5),
    "multistep": lambda o, lr, n: torch_schedules.MultiStepLR(o, [2, n]),
    "constant": lambda o, lr, n: torch_schedules.ConstantLR(o, 0.5, n),
    "linear": lambda o, lr, n: torch_schedules.LinearLR(o, 0.1, total_iters=n),
    "exponential": lambda o, lr, n: torch_schedules.ExponentialLR(o, 1 - 1 / n),
    "polynomial": lambda o, lr, n: torch_schedules.PolynomialLR(o, STEPS + n, 2),
    "cosine": lambda o, lr, n: torch_schedules.CosineAnnealingLR(o, STEPS + n, 1e-4),
    "restarts": lambda o, lr, n: torch_schedules.CosineAnnealingWarmRestarts(o, n // 2, 2),
    "cyclic": lambda o, lr, n: torch_schedules.CyclicLR(o, lr / 10, lr, n),
    "one cycle": lambda o, lr, n: torch_schedules.OneCycleLR(o, lr, STEPS + n),
    "swa": lambda o, lr, n: SWALR(o, lr / 3, n),
    "sequential": lambda o, lr, n: torch_schedules.SequentialLR(
        o, [SCHEDULES["linear"](o, lr, n), SCHEDULES["multistep"](o, lr, n)], [n]
    ),
    "chained": lambda o, lr, n: torch_schedules.ChainedScheduler(
        [SCHEDULES["constant"](o, lr, n), SCHEDULES["exponential"](o, lr, n)]
    ),
    "plateau": lambda o, lr, n: torch_schedules.ReduceLROnPlateau(o, factor=0.5, patience=n // 3),
}


class Training:
    def __init__(self, make_optimizer, schedule, lr=0.02, length=6):
        self.model = network()
        self.optimizer = make_optimizer(self.model.parameters(), lr)
        self.scheduler = SCHEDULES[schedule](self.optimizer, lr, length)

    def restore(self, checkpoint, in_extra=False):
        if not in_extra:
            restore_checkpoint(checkpoint, self.model, self.optimizer, schedulers=self.scheduler)
        elif extra := restore_checkpoint(checkpoint, self.model, self.optimizer):
            self.scheduler.load_state_dict(extra["scheduler"])
        return self

    def pack(self, in_extra=False):
        if in_extra:
            return pack_checkpoint(self.model, self.optimizer, {"scheduler": self.scheduler.state_dict()})
        return pack_checkpoint(self.model, self.optimizer, schedulers=self.scheduler)

    def train(self, start, stop):
        """Returns the rate of each step."""
        rates = []
        for step in range(start, stop):
            inputs = torch.randn(8, 3, generator=torch.Generator().manual_seed(step))

            def loss(inputs=inputs):
                self.optimizer.zero_grad()
                value = (self.model(inputs) - inputs[:, :1]).square().mean()
                value.backward()
                return value

            rates.append(float(self.optimizer.param_groups[-1]["lr"]))
            self.optimizer.step(loss)
            if isinstance(self.scheduler, torch_schedules.ReduceLROnPlateau):
                self.scheduler.step(1.0)
            else:
                self.scheduler.step()
        return rates


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_generations_give_the_bits_of_one_unbroken_run(schedule):
    rng, place = random.Random(schedule), list(SCHEDULES).index(schedule)
    choices = WITH_MOMENTUM if schedule in ("cyclic", "one cycle") else OPTIMIZERS
    for number, (in_extra, first_restores) in enumerate(itertools.product([False, True], repeat=2)):
        make_optimizer = choices[(4 * place + number) % len(choices)]
        unbroken = Training(make_optimizer, schedule)
        expected = unbroken.train(0, STEPS)
        rates, checkpoint = [], None
        for start, stop in itertools.pairwise([0, *sorted(rng.sample(range(1, STEPS), 3)), STEPS]):
            training = Training(make_optimizer, schedule)
            if checkpoint or first_restores:
                training.restore(checkpoint, in_extra)
            rates += training.train(start, stop)
            checkpoint = training.pack(in_extra)
        assert rates == expected
        assert pack_checkpoint(training.model) == pack_checkpoint(unbroken.model)


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_after_a_mutation_the_rates_are_those_of_the_new_config(schedule):
    donor = Training(optim.Adam, schedule).restore(None)
    donor.train(0, 5)
    changes = [{"lr": 0.05}] if schedule == "plateau" else [{"lr": 0.05}, {"length": 9}]
    for change in changes:
        child = Training(optim.Adam, schedule, **change).restore(donor.pack())
        assert child.train(5, STEPS) == Training(optim.Adam, schedule, **change).train(0, STEPS)[5:]
        assert child.optimizer.state[child.model[0].weight]["step"] == STEPS


@pytest.mark.parametrize("schedule", ["lambda", "step", "linear", "restarts", "one cycle", "sequential"])
def test_a_schedule_kept_in_extra_goes_on_from_the_new_base_rate(schedule):
    donor = Training(optim.Adam, schedule).restore(None, in_extra=True)
    donor.train(0, 5)
    child = Training(optim.Adam, schedule, lr=0.05).restore(donor.pack(in_extra=True), in_extra=True)
    assert child.train(5, STEPS) == pytest.approx(Training(optim.Adam, schedule, 0.05).train(0, STEPS)[5:])


def test_a_plateau_scheduler_keeps_its_cuts_and_takes_its_new_patience():
    donor = Training(optim.Adam, "plateau").restore(None)
    assert donor.train(0, 5) == [0.02] * 4 + [0.01]
    child = Training(optim.Adam, "plateau", lr=0.08, length=12).restore(donor.pack())
    assert child.train(5, 10) == [0.04] * 4 + [0.02]


def test_a_rate_given_as_a_hyperparameter_becomes_the_schedules_base():
    training = Training(optim.Adam, "lambda", lr=1.0)
    restore_checkpoint(None, training.model, training.optimizer, {"lr": 0.07}, schedulers=training.scheduler)
    assert training.train(0, 3) == pytest.approx([0.07, 0.06, 0.0525])


def test_every_trial_of_a_tuning_runs_at_the_journals_rate():
    def trainer(trial):
        training = Training(optim.Adam, "step", trial.config["lr"]).restore(trial.checkpoint)
        rate = training.train(trial.start, trial.stop)[0]
        trial.report_evaluation(trial.stop, {"score": trial.config["lr"], "rate": rate}, training.pack())

    space = {"lr": {"low": 0.001, "high": 0.1}}
    settings = TuneSettings(space=space, steps=3, population=4, generations=3, cost_model={"enabled": False})
    trials = tune(trainer, settings).journal.trials
    rates = {trial.name: trial.config["lr"] for trial in trials}
    assert any(trial.parent and rates[trial.parent] != rates[trial.name] for trial in trials)
    assert [one.metrics["rate"] for one in trials] == [rates[t.name] / 2 ** (t.start // 3) for t in trials]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (optim.SGD, optim.Adam),
        (optim.Adam, optim.Adamax),
        (optim.Adam, lambda parameters, lr: optim.Adam(parameters, lr, amsgrad=True)),
        (optim.RMSprop, lambda parameters, lr: optim.RMSprop(parameters, lr, momentum=0.9)),
        (optim.RMSprop, lambda parameters, lr: optim.RMSprop(parameters, lr, centered=True)),
    ],
)
def test_an_optimiser_that_needs_other_buffers_starts_afresh_on_the_same_schedule(before, after):
    donor = Training(before, "step").restore(None)
    donor.train(0, 4)
    child = Training(after, "step").restore(donor.pack())
    assert torch.equal(child.model[0].weight, donor.model[0].weight)
    assert child.train(4, 7) == [0.01, 0.01, 0.005]
    assert child.optimizer.state[child.model[0].weight]["step"] == 3


def test_a_rate_that_the_trainer_writes_is_state_and_a_reused_optimiser_takes_a_new_one():
    model = nn.Linear(1, 1)
    donor, child = (optim.SGD(model.parameters(), 0.4) for _ in range(2))
    restore_checkpoint(None, model, donor)
    donor.param_groups[0]["lr"] = 0.1
    for rate in (0.4, 0.8, 0.2):
        child.param_groups[0]["lr"] = rate
        restore_checkpoint(pack_checkpoint(model, donor), model, child)
        assert child.param_groups[0]["lr"] == rate / 4


def test_a_list_of_optimisers_takes_a_mapping_for_each_group():
    def build():
        return [optim.Adam([model.weight], 0.1), optim.SGD([model.bias], 0.1, momentum=0.5)]

    model = nn.Linear(1, 1)
    model(torch.ones(1)).backward()
    donors, ours = build(), build()
    for optimizer in donors:
        optimizer.step()
    checkpoint = pack_checkpoint(model, donors)
    restore_checkpoint(checkpoint, model, ours, [{}, {"lr": 0.3}])
    assert [optimizer.param_groups[0]["lr"] for optimizer in ours] == [0.1, 0.3]
    assert ours[0].state[model.weight]["step"] == ours[1].state[model.bias]["momentum_buffer"] == 1
    with pytest.raises(TuningError, match="it has 2 optimisers, and 1 are given"):
        restore_checkpoint(checkpoint, model, ours[0])
    with pytest.raises(TuningError, match=r"groups of \[1\] parameters, and this one of \[2\].*frozen"):
        restore_checkpoint(checkpoint, model, [optim.Adam(model.parameters()), ours[1]])


def test_state_keeps_its_type_unless_the_weights_change_theirs():
    def restored(dtype):
        child = nn.Linear(1, 1).to(dtype)
        optimizer = Counting(child.parameters(), 0.1)
        restore_checkpoint(pack_checkpoint(model, donor), child, optimizer)
        return optimizer.state[child.weight]

    model = nn.Linear(1, 1).bfloat16()
    donor = Counting(model.parameters(), 0.1)
    donor.state[model.weight] = {"master": torch.tensor(1.0001), "phase": "warm"}
    assert restored(torch.bfloat16) == {"master": torch.tensor(1.0001), "phase": "warm"}
    assert restored(torch.float64)["master"].dtype == torch.float64


@pytest.mark.parametrize("make", [optim.SparseAdam, lambda weights, lr: optim.SGD(weights, lr, momentum=0.9)])
def test_sparse_gradients_resume_exactly(make):
    def train(checkpoint, steps):
        torch.manual_seed(0)
        model = nn.Embedding(5, 2, sparse=True)
        optimizer = make(model.parameters(), 0.1)
        restore_checkpoint(checkpoint, model, optimizer)
        for _ in range(steps):
            optimizer.zero_grad()
            model(torch.tensor([3, 1, 3])).square().sum().backward()
            optimizer.step()
        return pack_checkpoint(model, optimizer), model.weight

    assert torch.equal(train(train(None, 2)[0], 2)[1], train(None, 4)[1])


@pytest.mark.parametrize("wrap", [nn.DataParallel, lambda model: torch.compile(model, backend="eager")])
def test_a_wrapped_model_opens_in_a_plain_one_and_back(wrap):
    donor, wrapped, plain = network(), network(), network()
    donor[2].scale += 1
    restore_checkpoint(pack_checkpoint(donor), outer := wrap(wrapped))
    restore_checkpoint(pack_checkpoint(outer), plain)
    assert wrapped[2].scale == plain[2].scale == 2
