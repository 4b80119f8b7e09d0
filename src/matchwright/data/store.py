"""Episodes on disk: a JSON header beside one safetensors file. Equal episodes give equal bytes."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, get_args

import numpy as np
import safetensors.numpy

from matchwright.data.arrays import UNTOLD, Axis, Episodes, Extras, MapScale, offsets
from matchwright.data.interests import from_arrays
from matchwright.errors import InputError
from matchwright.files import atomic_folder, check_version, holds_format

VERSION = 3
_OFFSETS = ("resource_start", "arrival_start", "edge_start")
_EXTRAS = ("resource_extras", "arrival_extras", "edge_extras")
_NAMES = ("episode_ids", "resource_ids", "topic_ids", "type_ids")
_NAMES_SINCE_2 = ("place_ids", "estimated")
_NAMES_SINCE_3 = ("option_ids",)
_COLUMNS_SINCE_3 = {
    "option", "minimum", "penalty", "trip_points", "cancelled_after", "breaks", "carried", "chosen_moves",
}  # fmt: skip
_COLUMNS_OF_1 = {
    "forecast", "resource", "capacity", "edge_resource", "value", "use",
    "group", "topics", "arrival_type", "interests", "time", "chosen",
}  # fmt: skip


def save_episodes(episodes: Episodes, folder: Path) -> None:
    """In the oldest version that holds everything. Older readers would drop a column in silence."""
    arrays = episodes.columns(*get_args(Axis))
    arrival_ids = arrays.pop("arrival_ids", None)
    version = 1 if arrays.keys() <= _COLUMNS_OF_1 and UNTOLD not in episodes.forecast else 2
    if arrays.keys() & _COLUMNS_SINCE_3:
        version = 3
    # Counts fit in a byte or two, where offsets need eight.
    arrays |= {name: np.diff(getattr(episodes, name)) for name in _OFFSETS}
    arrays |= {name: getattr(episodes, name).values for name in _EXTRAS if getattr(episodes, name).names}
    if np.array_equal(episodes.use, episodes.value):
        del arrays["use"]
    texts = {name: getattr(episodes, name) for name in _NAMES}
    texts |= {name: getattr(episodes, name).names for name in _EXTRAS}
    texts["arrival_ids"] = None if arrival_ids is None else arrival_ids.tolist()
    if version > 1:
        texts |= {name: getattr(episodes, name) for name in (*_NAMES_SINCE_2, "time_zone")}
    if version > 2:
        texts |= {name: getattr(episodes, name) for name in _NAMES_SINCE_3}
    if episodes.map_scale:
        texts["map_scale"] = asdict(episodes.map_scale)
    arrays["texts"] = np.frombuffer(json.dumps(texts, separators=(",", ":")).encode(), np.uint8)
    write_arrays(folder, "episodes", version, arrays)


def load_episodes(folder: Path) -> Episodes:
    """Stored episodes of any version."""
    fields: dict[str, Any] = from_arrays(read_arrays(folder, "episodes", VERSION))
    texts = json.loads(fields.pop("texts").tobytes())
    fields.setdefault("use", fields["value"])
    fields |= {name: offsets(fields[name]) for name in _OFFSETS}
    fields |= {name: tuple(texts.get(name, ())) for name in _NAMES + _NAMES_SINCE_2 + _NAMES_SINCE_3}
    fields |= {name: Extras(tuple(texts[name]), fields[name]) for name in _EXTRAS if texts[name]}
    if texts["arrival_ids"] is not None:
        fields["arrival_ids"] = np.array(texts["arrival_ids"], dtype=np.dtypes.StringDType())
    if "map_scale" in texts:
        fields["map_scale"] = MapScale(**texts["map_scale"])
    return Episodes(**fields, time_zone=texts.get("time_zone", "UTC"))


def write_arrays(folder: Path, kind: str, version: int, arrays: Mapping[str, np.ndarray]) -> None:
    """Replace `folder` with `KIND.json` and `KIND.safetensors`, each array as small as loses nothing."""
    content = safetensors.numpy.save({name: _shrink(array) for name, array in arrays.items()})
    header = {
        "format": f"matchwright-{kind}",
        "version": version,
        "crc32": zlib.crc32(content),
        "arrays": {name: {"dtype": a.dtype.name, "shape": a.shape} for name, a in sorted(arrays.items())},
    }
    with atomic_folder(Path(folder), holds_format(f"{kind}.json", f"{kind}.safetensors")) as draft:
        (draft / f"{kind}.safetensors").write_bytes(content)
        (draft / f"{kind}.json").write_bytes(json.dumps(header).encode() + b"\n")


def read_arrays(folder: Path, kind: str, version: int) -> dict[str, np.ndarray]:
    """What `write_arrays` wrote, in this `version` or an older one. Damage is an InputError."""
    header_file, array_file = Path(folder) / f"{kind}.json", Path(folder) / f"{kind}.safetensors"
    remedy = "Restore it with `matchwright dvc checkout`, or make it again with `matchwright run`."
    try:
        header = json.loads(header_file.read_bytes())
        check_version(header_file, header["version"], version)
        content = array_file.read_bytes()
        # The kernels trust every offset, so damage must not get past here.
        if zlib.crc32(content) != header["crc32"]:
            raise ValueError(f"{array_file.name} does not match its checksum")
        stored = safetensors.numpy.load(content)
        return {name: _restore(stored[name], **layout) for name, layout in header["arrays"].items()}
    except InputError:
        raise
    except OSError as error:
        raise InputError(
            f"{error.filename}: cannot read the stored {kind} ({error.strerror}). {remedy}"
        ) from error
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{folder}: the stored {kind} are damaged ({error}). {remedy}") from error


def _shrink(array: np.ndarray) -> np.ndarray:
    flat = np.ascontiguousarray(array).ravel()
    if not flat.size:
        return flat
    low, high = flat.min(), flat.max()
    if low == high:
        return flat[:1]
    if flat.dtype.kind == "i":
        for narrow in (np.int8, np.int16, np.int32):
            if np.iinfo(narrow).min <= low and high <= np.iinfo(narrow).max:
                return flat.astype(narrow)
    return flat


def _restore(stored: np.ndarray, dtype: str, shape: list[int]) -> np.ndarray:
    if stored.size == 1:
        return np.full(shape, stored[0], dtype)
    return stored.astype(dtype, copy=not stored.flags.writeable).reshape(shape)
