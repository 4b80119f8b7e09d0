"""Nested training state as a JSON outline and named tensors, which safetensors stores without pickle."""

from __future__ import annotations

import functools
import json
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from matchwright.tuning.errors import TuningError

if TYPE_CHECKING:
    from torch import Tensor

_COLLECTIONS = {"list": list, "tuple": tuple, "set": set}


def outline(value: Any, path: str, tensors: dict[str, Tensor]) -> Any:
    """`value` as JSON, with its tensors and arrays moved into `tensors`."""
    import torch

    if isinstance(value, torch.Tensor) and not value.is_quantized:
        return _outline_tensor(value.detach().cpu(), path, tensors)
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return {"array": _store(torch.from_numpy(value.copy()), path, tensors)}
    if isinstance(value, Mapping):
        pairs = [[outline(k, path, tensors), outline(v, f"{path}/{k}", tensors)] for k, v in value.items()]
        return {"counter" if isinstance(value, Counter) else "dict": pairs}
    for kind, collection in _COLLECTIONS.items():
        if isinstance(value, collection):
            items: Any = sorted(value, key=repr) if isinstance(value, set) else value
            return {kind: [outline(item, f"{path}/{index}", tensors) for index, item in enumerate(items)]}
    if isinstance(value, np.generic):
        return outline(value.item(), path, tensors)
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
        return {"sparse": outline(parts, path, tensors)}
    if tensor.is_complex():
        return {"complex": _store(torch.view_as_real(tensor.resolve_conj()), path, tensors)}
    return {"tensor": _store(tensor, path, tensors)}


def _store(tensor: Tensor, path: str, tensors: dict[str, Tensor]) -> str:
    while path in tensors:
        path += "'"
    tensors[path] = tensor.contiguous()
    return path


def as_safetensors(tensors: Mapping[str, Tensor], metadata: Mapping[str, str]) -> list[memoryview]:
    """The pieces of what `safetensors.torch.save` gives. It would copy the data twice."""
    import torch

    parts = []
    # The widest types go first, which keeps each tensor aligned.
    for name, tensor in sorted(tensors.items(), key=lambda item: (-item[1].element_size(), item[0])):
        data = tensor.as_strided((tensor.numel(),), (1,)).view(torch.uint8).numpy().data
        parts.append((name, {"dtype": _stored_as(tensor.dtype), "shape": tensor.shape}, data))
    return _with_header(parts, metadata)


def read_header(content: bytes | Path) -> Any:
    """The JSON at the start of safetensors."""
    return _split(content)[0]


def only_tensors(content: bytes | Path, prefixes: tuple[str, ...], metadata: Mapping[str, str]) -> bytes:
    """Those tensors of `content` whose names have one of the `prefixes`, under new `metadata`."""
    header, data = _split(content)
    kept = [(name, entry) for name, entry in header.items() if name.startswith(prefixes)]
    kept.sort(key=lambda item: item[1]["data_offsets"])
    parts = [(name, entry, data[slice(*entry["data_offsets"])]) for name, entry in kept]
    return b"".join(_with_header(parts, metadata))


def _split(content: bytes | Path) -> tuple[Any, memoryview]:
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

    return str(read_header(save({"one": torch.empty(1, dtype=dtype)}))["one"]["dtype"])


def fill(outlined: Any, tensors: Mapping[str, Any]) -> Any:
    """The value that `outline` was given."""
    if not isinstance(outlined, dict):
        return outlined
    [(kind, content)] = outlined.items()
    if kind == "tensor":
        return tensors[content]
    if kind == "array":
        return np.asarray(tensors[content])
    if kind in ("dict", "counter"):
        mapping = {fill(key, tensors): fill(value, tensors) for key, value in content}
        return Counter(mapping) if kind == "counter" else mapping
    if kind in _COLLECTIONS:
        return _COLLECTIONS[kind](fill(item, tensors) for item in content)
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
    parts = fill(content, tensors)
    entries = torch.sparse_coo_tensor(
        parts["indices"],
        parts["values"],
        parts["size"],
        is_coalesced=parts["coalesced"],
        check_invariants=True,
    )
    return entries.to_sparse(layout=getattr(torch, parts["layout"]), blocksize=parts["block"])


def same(first: Any, second: Any) -> bool:
    """Whether two pieces of nested state are equal."""
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        return first.keys() == second.keys() and all(same(first[key], second[key]) for key in first)
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(same, first, second))
    if hasattr(first, "tolist") or hasattr(second, "tolist"):
        return same(*(one.tolist() if hasattr(one, "tolist") else one for one in (first, second)))
    return bool(first == second)


def carry_over(built_then: Any, reached: Any, built_now: Any) -> Any:
    """A three-way merge: the state that a donor `reached`, with the settings that are now built otherwise."""
    if same(built_then, built_now):
        return reached
    parts = (built_then, reached, built_now)
    if all(type(part) is dict for part in parts):
        merged = dict(reached)
        for key, value in built_now.items():
            if key not in reached:
                merged[key] = value
            elif key in built_then:
                merged[key] = carry_over(built_then[key], reached[key], value)
        return merged
    if all(isinstance(part, list | tuple) for part in parts) and len({len(part) for part in parts}) == 1:
        return type(built_now)(map(carry_over, *parts))
    return built_now
