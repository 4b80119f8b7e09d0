"""A torch model, its optimisers and schedulers, and any further state, as safetensors: no pickle.

The nested state becomes a JSON *outline* in the file's metadata, which names the file's tensors.
"""

from __future__ import annotations

import functools
import json
import random
import sys
from collections import Counter, OrderedDict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from matchwright.files import atomic_file
from matchwright.tuning import optimizers
from matchwright.tuning.errors import TuningError, check_format

if TYPE_CHECKING:
    from torch import Tensor
    from torch.nn import Module
    from torch.optim import Optimizer
    from torch.optim.lr_scheduler import LRScheduler

Checkpoint = bytes | Path  # its content, or the file that holds it
FORMAT, VERSION = "matchwright-checkpoint", 3
_WRAPPERS = ("_orig_mod", "module")  # what torch.compile and DataParallel put in a name
_COLLECTIONS = {"list": list, "tuple": tuple, "set": set}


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


def restore_checkpoint(
    checkpoint: Checkpoint | None,
    model: Module,
    optimizer: Optimizer | Sequence[Optimizer] | None = None,
    hyperparameters: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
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
    optimizers.restore(_listed(optimizer), _listed(schedulers), hyperparameters or {}, state)
    if _listed(optimizer) and state.get("random"):
        set_random_state(state["random"], model)
    return state.get("extra") or {}


def read_extra(checkpoint: Checkpoint) -> dict[str, Any]:
    """A checkpoint's `extra`, with NumPy arrays for tensors. It does not import torch."""
    from safetensors.numpy import load

    return _unpack(checkpoint, lambda one: load(_only_tensors(one, ("extra",), {})), "extra")["extra"] or {}


def weights_only(checkpoint: bytes, keep_extra: bool = False) -> bytes:
    """A start for another run: no optimiser, schedule, random state or `extra` comes along.

    Args:
        checkpoint: One that `pack_checkpoint` did not make, or that is a start already, is returned as it is.
        keep_extra: For a trainer whose `extra` describes the weights, and holds none of their training.
    """
    try:
        content = json.loads(_split(checkpoint)[0]["__metadata__"][FORMAT])
        kept = ("model", "modules", "extra") if keep_extra else ("model", "modules")
        state = {"extra": None} | {name: part for name, part in content["state"].items() if name in kept}
    except (ValueError, KeyError, TypeError):
        return checkpoint
    if content.get("start"):
        return checkpoint
    return _only_tensors(checkpoint, kept, {FORMAT: json.dumps(content | {"state": state, "start": True})})


def get_random_state(model: Module | None = None) -> dict[str, Any]:
    """Of the global generators of Python, NumPy and torch. With a `model`, that of its GPU too."""
    version, words, gauss = random.getstate()
    kind, keys, *rest = np.random.get_state()  # noqa: NPY002
    state = {"python": (version, np.array(words, np.int64), gauss), "numpy": (kind, np.int64(keys), *rest)}
    if torch := sys.modules.get("torch"):
        state["torch"] = torch.get_rng_state()
        if device := _accelerator(model):
            state[device.type] = torch.get_device_module(device).get_rng_state(device)
    return state


def set_random_state(state: dict[str, Any], model: Module | None = None) -> None:
    """Go on from a `state` that `get_random_state` gave, on the GPU of `model` too."""
    version, words, gauss = state["python"]
    random.setstate((version, tuple(words.tolist()), gauss))
    np.random.set_state(state["numpy"])  # noqa: NPY002
    if "torch" in state:
        import torch

        torch.set_rng_state(state["torch"])
        if (device := _accelerator(model)) and device.type in state:
            torch.get_device_module(device).set_rng_state(state[device.type], device)


def _accelerator(model: Module | None) -> Any:
    devices = () if model is None else (parameter.device for parameter in model.parameters())
    return next((device for device in devices if device.type in ("cuda", "mps", "xpu")), None)


def _listed(given: Any) -> list[Any]:
    if given is None:
        return []
    return list(given) if isinstance(given, list | tuple) else [given]


def _pieces(
    model: Module, optimizer: Any, extra: Any, schedulers: Any, random_state: bool
) -> list[memoryview]:
    weights = model.state_dict()
    parts = {
        "model": weights,
        "modules": getattr(weights, "_metadata", {}),  # each module's version
        **optimizers.state_of(_listed(optimizer), _listed(schedulers)),
        "extra": extra,
        "random": get_random_state(model) if random_state and _listed(optimizer) else None,
    }
    tensors: dict[str, Tensor] = {}
    state = {name: _outline(part, name, tensors) for name, part in parts.items()}
    return as_safetensors(tensors, {FORMAT: json.dumps({"version": VERSION, "state": state})})


def _unpack(checkpoint: Checkpoint, load: Callable[[Any], Any], only: str | None = None) -> dict[str, Any]:
    from safetensors import SafetensorError

    try:
        content = json.loads(_split(checkpoint)[0]["__metadata__"][FORMAT])
        check_format("checkpoint", content["version"], VERSION)
        tensors = load(checkpoint)
        return {name: _fill(content["state"][name], tensors) for name in _listed(only) or content["state"]}
    except TuningError:
        raise
    except (ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
        raise TuningError("checkpoint: it is damaged, or pack_checkpoint did not make it.") from error


def _load_tensors(checkpoint: Checkpoint) -> dict[str, Tensor]:
    from safetensors.torch import load, load_file

    if not isinstance(checkpoint, Path):
        return load(checkpoint)
    # The file is mapped. The model copies its part, and the rest must outlast the file.
    return {
        name: one if name.startswith("model/") else one.clone() for name, one in load_file(checkpoint).items()
    }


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


# From nested state to an outline and tensors, and back.


def _outline(value: Any, path: str, tensors: dict[str, Tensor]) -> Any:
    """`value` as JSON, with its tensors and arrays moved into `tensors`."""
    import torch

    if isinstance(value, torch.Tensor) and not value.is_quantized:
        return _outline_tensor(value.detach().cpu(), path, tensors)
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return {"array": _store(torch.from_numpy(value.copy()), path, tensors)}
    if isinstance(value, Mapping):
        pairs = [[_outline(k, path, tensors), _outline(v, f"{path}/{k}", tensors)] for k, v in value.items()]
        return {"counter" if isinstance(value, Counter) else "dict": pairs}
    for kind, collection in _COLLECTIONS.items():
        if isinstance(value, collection):
            items: Any = sorted(value, key=repr) if isinstance(value, set) else value
            return {kind: [_outline(item, f"{path}/{index}", tensors) for index, item in enumerate(items)]}
    if isinstance(value, np.generic):
        return _outline(value.item(), path, tensors)
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if isinstance(value, torch.dtype | torch.device):
        return {type(value).__name__: str(value).removeprefix("torch.")}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    what = f"{type(value).__name__} of {value.dtype}" if hasattr(value, "dtype") else type(value).__name__
    raise TuningError(
        f"{path}: a {what} cannot go in a checkpoint. Use tensors, arrays, numbers, text, lists and dicts."
    )


def _outline_tensor(tensor: Tensor, path: str, tensors: dict[str, Tensor]) -> Any:
    import torch

    if tensor.layout != torch.strided:
        in_blocks = tensor.layout in (torch.sparse_bsr, torch.sparse_bsc)
        entries = tensor.to_sparse_coo()
        # Coalescing would add duplicates in another order than training does, and change the last bits.
        parts = {
            "indices": entries._indices(),
            "values": entries._values(),
            "size": list(tensor.shape),
            "coalesced": entries.is_coalesced(),
            "layout": str(tensor.layout).removeprefix("torch."),
            "block": tuple(tensor.values().shape[1:3]) if in_blocks else None,
        }
        return {"sparse": _outline(parts, path, tensors)}
    if tensor.is_complex():
        return {"complex": _store(torch.view_as_real(tensor.resolve_conj()), path, tensors)}
    return {"tensor": _store(tensor, path, tensors)}


def _store(tensor: Tensor, path: str, tensors: dict[str, Tensor]) -> str:
    while path in tensors:
        path += "'"
    tensors[path] = tensor.contiguous()
    return path


def _fill(outlined: Any, tensors: Mapping[str, Any]) -> Any:
    """The value that `_outline` was given."""
    if not isinstance(outlined, dict):
        return outlined
    [(kind, content)] = outlined.items()
    if kind == "tensor":
        return tensors[content]
    if kind == "array":
        return np.asarray(tensors[content])
    if kind in ("dict", "counter"):
        mapping = {_fill(key, tensors): _fill(value, tensors) for key, value in content}
        return Counter(mapping) if kind == "counter" else mapping
    if kind in _COLLECTIONS:
        return _COLLECTIONS[kind](_fill(item, tensors) for item in content)
    if kind == "bytes":
        return bytes.fromhex(content)
    return _fill_torch(kind, content, tensors)


def _fill_torch(kind: str, content: Any, tensors: Mapping[str, Any]) -> Any:
    import torch

    if kind == "complex":
        return torch.view_as_complex(torch.as_tensor(tensors[content]))
    if kind == "device":
        return torch.device(content)
    if kind == "dtype":
        return {str(one): one for one in vars(torch).values() if isinstance(one, torch.dtype)}[
            f"torch.{content}"
        ]
    parts = _fill(content, tensors)
    entries = torch.sparse_coo_tensor(
        parts["indices"],
        parts["values"],
        parts["size"],
        is_coalesced=parts["coalesced"],
        check_invariants=True,
    )
    return entries.to_sparse(layout=getattr(torch, parts["layout"]), blocksize=parts["block"])


# The file's layout. The library reads it, but takes two to three times as long to write it.


def as_safetensors(tensors: Mapping[str, Tensor], metadata: Mapping[str, str]) -> list[memoryview]:
    """The pieces of what `safetensors.torch.save` gives, with no copy of the data."""
    import torch

    parts = []
    # The widest types go first, which keeps each tensor aligned.
    for name, tensor in sorted(tensors.items(), key=lambda item: (-item[1].element_size(), item[0])):
        data = tensor.as_strided((tensor.numel(),), (1,)).view(torch.uint8).numpy().data
        parts.append((name, {"dtype": _stored_as(tensor.dtype), "shape": tensor.shape}, data))
    return _with_header(parts, metadata)


def _only_tensors(content: Checkpoint, prefixes: tuple[str, ...], metadata: Mapping[str, str]) -> bytes:
    """Those tensors of `content` whose names have one of the `prefixes`, under new `metadata`."""
    header, data = _split(content)
    kept = [(name, entry) for name, entry in header.items() if name.startswith(prefixes)]
    kept.sort(key=lambda item: item[1]["data_offsets"])
    parts = [(name, entry, data[slice(*entry["data_offsets"])]) for name, entry in kept]
    return b"".join(_with_header(parts, metadata))


def _split(content: Checkpoint) -> tuple[Any, memoryview]:
    """The JSON header, and the data."""
    view = np.memmap(content, mode="r").data if isinstance(content, Path) else memoryview(content)
    start = 8 + int.from_bytes(view[:8], "little")
    return json.loads(bytes(view[8:start])), view[start:]


def _with_header(parts: list[tuple[str, Any, memoryview]], metadata: Mapping[str, str]) -> list[memoryview]:
    header: dict[str, Any] = {"__metadata__": metadata}
    end = 0
    for name, entry, data in parts:
        start, end = end, end + data.nbytes
        header[name] = entry | {"data_offsets": [start, end]}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return [memoryview(len(text).to_bytes(8, "little") + text), *(data for _, _, data in parts)]


@functools.cache
def _stored_as(dtype: Any) -> str:
    """The library's name for a type of torch's."""
    import torch
    from safetensors.torch import save

    return str(_split(save({"one": torch.empty(1, dtype=dtype)}))[0]["one"]["dtype"])
