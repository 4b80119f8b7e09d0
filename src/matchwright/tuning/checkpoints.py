"""A torch model, its optimisers and schedulers, and any further state, as safetensors: no pickle."""

from __future__ import annotations

import json
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from matchwright.files import atomic_file
from matchwright.tuning import optimizers, randomness, schedules
from matchwright.tuning.errors import TuningError, check_format
from matchwright.tuning.optimizers import Group, Hyperparameters, base_rate, settings_of
from matchwright.tuning.outlines import as_safetensors, fill, only_tensors, outline, read_header, same

if TYPE_CHECKING:
    from torch import Tensor
    from torch.nn import Module
    from torch.optim import Optimizer
    from torch.optim.lr_scheduler import LRScheduler

FORMAT, VERSION = "matchwright-checkpoint", 3
_WRAPPERS = ("_orig_mod", "module")  # what torch.compile and DataParallel put in a name


def _listed(given: Any) -> list[Any]:
    if given is None:
        return []
    return list(given) if isinstance(given, list | tuple) else [given]


def pack_checkpoint(
    model: Module,
    optimizer: Optimizer | Sequence[Optimizer] | None = None,
    extra: Mapping[str, Any] | None = None,
    *,
    schedulers: LRScheduler | Sequence[LRScheduler] | None = None,
    random_state: bool = True,
) -> bytes:
    """The state of a training as safetensors. Equal state gives equal bytes.

    Args:
        model: Its tensors are named `model/<key of its state_dict>`.
        optimizer: One or several.
        extra: Tensors, arrays, numbers, text, lists and dicts, which `restore_checkpoint` returns.
        schedulers: One or several.
        random_state: With an optimiser, also hold the global generators of torch, NumPy and Python.
    """
    return b"".join(_pieces(model, optimizer, extra, schedulers, random_state))


def save_checkpoint(
    file: Path,
    model: Module,
    optimizer: Optimizer | Sequence[Optimizer] | None = None,
    extra: Mapping[str, Any] | None = None,
    *,
    schedulers: LRScheduler | Sequence[LRScheduler] | None = None,
    random_state: bool = True,
) -> Path:
    """Write what `pack_checkpoint` gives for these arguments to `file`, which is returned."""
    with atomic_file(Path(file)) as draft, draft.open("wb") as opened:
        opened.writelines(_pieces(model, optimizer, extra, schedulers, random_state))
    return Path(file)


def _pieces(
    model: Module, optimizer: Any, extra: Any, schedulers: Any, random_state: bool
) -> list[memoryview]:
    weights = model.state_dict()
    parts = {
        "model": weights,
        "modules": getattr(weights, "_metadata", {}),  # each module's version
        "optimizers": [(one.state_dict(), optimizers.describe(one)) for one in _listed(optimizer)],
        "schedulers": [schedules.describe(one) for one in _listed(schedulers)],
        "extra": extra,
        "random": randomness.get_state(model) if random_state and _listed(optimizer) else None,
    }
    tensors: dict[str, Tensor] = {}
    state = {name: outline(part, name, tensors) for name, part in parts.items()}
    return as_safetensors(tensors, {FORMAT: json.dumps({"version": VERSION, "state": state})})


def weights_only(checkpoint: bytes, keep_extra: bool = False) -> bytes:
    """A start for another run: no optimiser, schedule, random state or `extra` comes along.

    Args:
        checkpoint: One that `pack_checkpoint` did not make, or that is a start already, is returned as it is.
        keep_extra: For a trainer whose `extra` describes the weights, and holds none of their training.
    """
    try:
        content = json.loads(read_header(checkpoint)["__metadata__"][FORMAT])
        kept = ("model", "modules", "extra") if keep_extra else ("model", "modules")
        state = {"extra": None} | {name: part for name, part in content["state"].items() if name in kept}
    except (ValueError, KeyError, TypeError):
        return checkpoint
    if content.get("start"):
        return checkpoint
    return only_tensors(checkpoint, kept, {FORMAT: json.dumps(content | {"state": state, "start": True})})


def _unpack(checkpoint: bytes | Path, load: Callable[[Any], Any], only: str | None = None) -> dict[str, Any]:
    from safetensors import SafetensorError

    try:
        content = json.loads(read_header(checkpoint)["__metadata__"][FORMAT])
        check_format("checkpoint", content["version"], VERSION)
        tensors = load(checkpoint)
        state = {name: fill(content["state"][name], tensors) for name in _listed(only) or content["state"]}
    except TuningError:
        raise
    except (ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
        raise TuningError("checkpoint: it is damaged, or pack_checkpoint did not make it.") from error
    if state.get("optimizer"):  # as version 1 has it
        state["optimizers"] = [(state["optimizer"], optimizers.describe_released(state["optimizer"]))]
    return state


def _load_tensors(checkpoint: bytes | Path) -> dict[str, Tensor]:
    from safetensors.torch import load, load_file

    if not isinstance(checkpoint, Path):
        return load(checkpoint)
    # The file is mapped. The model copies its part, and the rest must outlast the file.
    return {
        name: one if name.startswith("model/") else one.clone() for name, one in load_file(checkpoint).items()
    }


def read_extra(checkpoint: bytes | Path) -> dict[str, Any]:
    """A checkpoint's `extra`, with NumPy arrays for tensors. It does not import torch."""
    from safetensors.numpy import load

    return _unpack(checkpoint, lambda one: load(only_tensors(one, ("extra",), {})), "extra")["extra"] or {}


def restore_checkpoint(
    checkpoint: bytes | Path | None,
    model: Module,
    optimizer: Optimizer | Sequence[Optimizer] | None = None,
    hyperparameters: Hyperparameters | Sequence[Hyperparameters] | None = None,
    *,
    schedulers: LRScheduler | Sequence[LRScheduler] | None = None,
) -> dict[str, Any]:
    """Load the state under the new config, check that it took, and return the extra state.

    Call it on what was just built, also with no checkpoint. What is built as the donor's was goes on as in
    an unbroken run, and a setting that is built otherwise takes effect.

    Args:
        checkpoint: From `save_checkpoint` or `pack_checkpoint`, or None.
        model: Takes the weights.
        optimizer: One or several. With one, the global random generators also go on where they stood.
        hyperparameters: Keys of the optimiser's groups, which count as built: one mapping, or one for each.
        schedulers: One or several.
    """
    state = _unpack(checkpoint, _load_tensors) if checkpoint is not None else {}
    if state:
        _load_model(model, state["model"], state.get("modules", {}))
    our_optimizers, our_schedulers = _listed(optimizer), _listed(schedulers)
    built = _finish_building(our_optimizers, our_schedulers, hyperparameters or {})
    if our_optimizers and state.get("optimizers"):
        _load_training(our_optimizers, our_schedulers, built, state)
    if our_optimizers and state.get("random"):
        randomness.set_state(state["random"], model)
    return state.get("extra") or {}


def _unwrapped(name: str) -> str:
    return ".".join(part for part in name.split(".") if part not in _WRAPPERS)


def _load_model(model: Module, saved: dict[str, Any], modules: dict[str, Any]) -> None:
    ours = model.state_dict()
    if ours.keys() != saved.keys():
        names = {_unwrapped(name): name for name in ours}
        saved = {name if name in ours else names.get(_unwrapped(name), name): saved[name] for name in saved}
        versions = {_unwrapped(name): version for name, version in modules.items()}
        modules = {name: versions.get(_unwrapped(name), {}) for name in getattr(ours, "_metadata", {})}
    weights: Any = OrderedDict(saved)
    weights._metadata = modules
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        raise TuningError(
            f"checkpoint: it does not fit the model. List keys that shape it under `frozen`. {error}"
        ) from error


def _finish_building(
    ours: list[Optimizer], schedulers: list[Any], given: Hyperparameters | Sequence[Hyperparameters]
) -> list[list[Group]]:
    """Apply the hyperparameters, and note what each part then is, for the next checkpoint."""
    if schedulers and not ours:
        raise TuningError("schedulers: they are given without an optimiser. Pass theirs too.")
    count = sum(len(optimizer.param_groups) for optimizer in ours)
    changes = [given] * count if isinstance(given, Mapping) else list(given)
    if ours and len(changes) != count:
        raise TuningError(f"hyperparameters: {len(changes)} given for {count} groups. Give one each.")
    built = []
    for optimizer in ours:
        optimizers.forget_earlier_restore(optimizer)
        groups = optimizer.param_groups
        rates = [base_rate(group) for group in groups]
        optimizers.apply_hyperparameters(optimizer, [changes.pop(0) for _ in groups])
        for scheduler in schedulers:
            if scheduler.optimizer is optimizer:
                state = scheduler.state_dict()
                schedules.rebase(state, rates, groups)
                scheduler.load_state_dict(state)
        built.append(optimizers.note_built(optimizer))
        optimizers.check_took(optimizer, built[-1])
    for scheduler in schedulers:
        schedules.note_built(scheduler)
    return built


def _load_training(
    ours: list[Optimizer], schedulers: list[Any], built: list[list[Group]], state: dict[str, Any]
) -> None:
    saved, donors = state["optimizers"], state.get("schedulers", [])
    if len(saved) != len(ours):
        raise TuningError(
            f"checkpoint: it has {len(saved)} optimisers, and {len(ours)} are given. "
            "Pass the same ones to both calls, and list keys that add one under `frozen`."
        )
    changed = not same(built, [donor["built"] for _, donor in saved])
    afresh = len(donors) != len(schedulers)  # a schedule was switched on or off
    stepped = bool(schedulers) and not afresh and schedules.needs_stepping(schedulers, donors, changed)
    if stepped:
        schedules.step_to(schedulers, donors)
    for optimizer, before, (reached, donor) in zip(ours, built, saved, strict=True):
        if any(schedules.states_in([donors, state["extra"]])):
            optimizers.guess_base_rates(optimizer, donor)
        scheduled = afresh or (stepped and any(one.optimizer is optimizer for one in schedulers))
        fixed = _set_by_schedule(optimizer, before) if scheduled else [{} for _ in before]
        optimizers.load(optimizer, reached, donor, fixed)
        # A trainer may keep a scheduler's state in `extra`, where it would bring back the donor's rate.
        schedules.rebase(
            state["extra"], list(map(base_rate, reached["param_groups"])), optimizer.param_groups
        )
    if not afresh and not stepped:
        for scheduler, donor in zip(schedulers, donors, strict=True):
            schedules.load(scheduler, donor)


def _set_by_schedule(optimizer: Optimizer, built: list[Group]) -> list[Group]:
    """Each group's rate, and whatever else has moved since it was built, such as a cycled momentum."""
    return [
        {key: value for key, value in now.items() if key == "lr" or not same(value, before.get(key))}
        for now, before in zip(settings_of(optimizer.param_groups), built, strict=True)
    ]
