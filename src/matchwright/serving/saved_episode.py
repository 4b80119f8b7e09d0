"""A live episode as bytes: a safetensors file of named arrays, one of which holds JSON."""

import hashlib
import json
from dataclasses import asdict, dataclass, field

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from matchwright.environments.matching.snapshot import Arrays
from matchwright.errors import InputError
from matchwright.formats import check_version
from matchwright.serving.results import Decision, decision_from
from matchwright.serving.spec import EpisodeSpec

FORMAT, VERSION = "matchwright-episode", 2


@dataclass(frozen=True)
class SavedEpisode:
    policy: str  # its fingerprint
    spec: EpisodeSpec
    arrays: Arrays | None = None  # None at the start
    answered: list[Decision] = field(default_factory=list)  # the arrivals that had an id
    time: int | None = None  # of the last arrival


def encode(state: SavedEpisode) -> bytes:
    description = {
        "format": FORMAT,
        "version": VERSION,
        "policy": state.policy,
        "setting": state.spec.as_json(),
        "answered": [asdict(decision) for decision in state.answered],
        "time": state.time,
    }
    arrays = {name: np.array(array, order="C") for name, array in (state.arrays or {}).items()}
    arrays["description"] = np.frombuffer(json.dumps(description).encode(), np.uint8)
    return save(arrays | {"checksum": np.frombuffer(_checksum(arrays), np.uint8)})


def decode(content: bytes, where: str) -> SavedEpisode:
    try:
        arrays = load(content)
        description = json.loads(arrays["description"].tobytes())
        if description["format"] != FORMAT:
            raise ValueError(f"its format is {description['format']!r}")
        check_version(where, description["version"], VERSION)
        # Kernels check no bounds, so nothing that was altered may reach them.
        if arrays.pop("checksum").tobytes() != _checksum(arrays):
            raise ValueError("it does not match its checksum")
        del arrays["description"]
        answered = [decision_from(fields) for fields in description["answered"]]
        spec = EpisodeSpec.from_json(description["setting"])
        return SavedEpisode(description["policy"], spec, arrays, answered, description.get("time"))
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, RecursionError, SafetensorError) as error:
        raise InputError(
            f"{where}: this is no saved episode, or a damaged one ({error}). Give what `save` wrote."
        ) from error


def _checksum(arrays: Arrays) -> bytes:
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.name} {array.shape}".encode() + array.tobytes())
    return digest.digest()
