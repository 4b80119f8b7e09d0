"""params.yaml: the keys that every task has, and reading and changing it as YAML 1.2, as DVC does."""

import functools
import io
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator
from pydantic.fields import FieldInfo
from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.representer import RoundTripRepresenter, SafeRepresenter

from matchwright.errors import InputError, suggest
from matchwright.files import write_bytes
from matchwright.layout import Layout
from matchwright.pipeline.task import Task, task_for, task_with

VERSION = 1
_Model = type[BaseModel]
MOST_BYTES, MOST_DEPTH, MOST_VALUES = 200_000, 32, 100_000
_SPACE = ("tune", "space")
_COMMON = (
    "version", "seed", "tune.enabled", "tune.population", "tune.generations", "tune.steps", "tune.space",
    "workers.count", "workers.dask", "tracking.name", "tracking.publish",
)  # fmt: skip
_HEADING = "# The usual settings. Any other keeps its default until you add it, or set it with -S.\n"
_LEAF_KEYS = {"low", "high", "choice", "sample"}


class Section(BaseModel):
    """Keys of params.yaml. An unknown one is refused."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    def plain(self) -> dict[str, Any]:
        """As JSON holds it."""
        return self.model_dump(mode="json")


def section(kind: type[BaseModel], description: str) -> Any:
    """A field for the section of class `kind`, with its `description`. Left out, it has its defaults."""
    return Field(default_factory=kind, description=description)


class WorkerParams(Section):
    count: int | None = Field(
        None, ge=1, le=512, description="Worker processes on this machine; null is one a core."
    )
    dask: str | None = Field(
        None, description="local, or a scheduler's address such as tcp://10.0.0.5:8786; null is no Dask."
    )
    gpus: float | None = Field(
        None,
        ge=0,
        allow_inf_nan=False,
        description="GPUs for each trial, such as 2 or 0.25; null spreads the workers over all.",
    )
    threads: int | None = Field(
        None, ge=1, description="Threads for each trial, which can change its last bits; null is one."
    )

    @field_validator("dask")
    @classmethod
    def _is_a_cluster(cls, dask: str | None) -> str | None:
        if dask not in (None, "local") and not str(dask).rpartition(":")[2].isdecimal():
            raise ValueError(
                f"{dask!r} is no cluster. Give local, null or an address such as tcp://host:8786."
            )
        return dask


class TrackingSettings(Section):
    name: str = Field(
        "matchwright",
        pattern=r"^\w[\w .-]{0,199}$",
        description="Names the MLflow experiment and registered model; projects on one server need their own",
    )
    publish: bool = Field(
        True, description="Register each new policy, and make it the champion if it beats the present one"
    )


def load_params(root: Path) -> Any:
    """The params.yaml of the project in `root`, as the task's own class."""
    return parse_params(read_text(root))


def task_of(root: Path) -> Task:
    """The task of the project in `root`."""
    return task_for(load_params(root))


def set_params(root: Path, assignments: Iterable[str]) -> Any:
    """Apply KEY=VALUE `assignments` to params.yaml, and return the params. Bad ones change nothing."""
    before = read_text(root)
    after = changed_text(before, dict(map(parse_assignment, assignments)))
    params = parse_params(after)
    if after != before:
        write_bytes(Layout(root).params.resolve(), after.encode())
    return params


def read_text(root: Path) -> str:
    """The params.yaml of the project in `root`."""
    size = Layout(root).params.stat().st_size
    if size > MOST_BYTES:
        raise InputError(
            f"params.yaml: it has {size:,} bytes, and the limit is {MOST_BYTES:,}. Keep data elsewhere."
        )
    try:
        return Layout(root).params.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"params.yaml: byte {error.start} is not UTF-8. Save the file as UTF-8.") from None


@functools.lru_cache(maxsize=4)
def parse_params(text: str) -> Any:
    """The params that the YAML `text` holds. An `InputError` names every mistake."""
    content = _load(_plain(), text)
    version = content.get("version")
    if isinstance(version, int) and version > VERSION:
        raise InputError(
            f"params.yaml: version {version} is from a newer Matchwright; this one reads version {VERSION}. "
            "Upgrade Matchwright."
        )
    model = task_with(content).params
    try:
        return model.model_validate(content)
    except ValidationError as error:
        # A value that fits no member of a union is reported once for each of them.
        mistakes = dict(_explain(model, mistake) for mistake in reversed(error.errors()))
        raise InputError("\n".join(f"params.yaml: {line}" for line in reversed(mistakes.values()))) from None


def parse_assignment(assignment: str) -> tuple[str, Any]:
    """The dotted key and the value of `assignment`, which is KEY=VALUE."""
    key, equals, text = assignment.partition("=")
    if key.count(".") >= MOST_DEPTH:
        raise InputError(f"-S {key[:40]}...: keys are nested more than {MOST_DEPTH} deep. Use fewer levels.")
    if not equals or not all(key.strip().split(".")):
        raise InputError(f"-S {assignment!r} sets nothing. Write KEY=VALUE, as in -S tune.population=16.")
    try:
        value = _load_within_limits(_plain(), text, f"-S {key}")
        json.dumps(value)
    except InputError:
        raise
    except (YAMLError, TypeError, ValueError):
        value = text  # a glob such as *.csv, or a date
    return key.strip(), value


def changed_text(text: str, changes: Mapping[str, Any]) -> str:
    """A params.yaml after `changes` by dotted key, with its comments. A dict sets several keys."""
    if not changes:
        return text
    yaml = _round_trip()
    document = _load(yaml, text)
    model = task_with(document).params
    for key, value in changes.items():
        _assign(model, document, tuple(key.split(".")), value)
    return _dump(yaml, document)


def render_params(params: BaseModel) -> str:
    """A params.yaml that lists every key of `params`, with its description."""
    return _dump(_round_trip(), _section(type(params), params.model_dump(mode="json"), ()))


def new_text(defaults: BaseModel, changes: Mapping[str, Any]) -> str:
    """A new project's params.yaml: the usual keys, and any that `changes` moves from its default."""
    model, whole = type(defaults), changed_text(render_params(defaults), changes)
    shown = {*_COMMON, *task_for(defaults).common_keys(parse_params(whole))}

    def kept(content: dict[str, Any], default: dict[str, Any], path: tuple[str, ...]) -> dict[str, Any]:
        found = {}
        for key, value in content.items():
            if ".".join((*path, key)) in shown:
                found[key] = value
            elif _keys(_field(model, (*path, key))):
                inner = kept(value, default[key], (*path, key))
                if inner or not path:  # dvc.yaml names every top-level section
                    found[key] = inner
            elif key not in default or value != default[key]:
                found[key] = value
        return found

    content = kept(_load(_plain(), whole), defaults.model_dump(mode="json"), ())
    return _HEADING + _dump(_round_trip(), _section(model, content, ()))


def is_left_out(text: str, key: str) -> bool:
    """Whether the dotted `key` is a setting that the params.yaml `text` does not show."""
    content, path = _load(_plain(), text), tuple(key.split("."))
    if _field(task_with(content).params, path) is None:
        return False
    for part in path:
        if not isinstance(content, dict) or part not in content:
            return True
        content = content[part]
    return False


class _Representer(RoundTripRepresenter):
    """Writes None as null. A class of our own, or the setting would change how DVC writes dvc.lock."""


_Representer.add_representer(type(None), SafeRepresenter.represent_none)


def _plain() -> YAML:
    return YAML(typ="safe", pure=True)


def _round_trip() -> YAML:
    yaml = YAML()
    yaml.Representer, yaml.width, yaml.preserve_quotes = _Representer, 10_000, True
    return yaml


def _load(yaml: YAML, text: str) -> Any:
    try:
        content = _load_within_limits(yaml, text, "params.yaml")
    except InputError:
        raise
    except (YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"params.yaml, line {mark.line + 1}" if mark else "params.yaml"
        raise InputError(f"{place}: {getattr(error, 'problem', error)}. Correct the YAML there.") from None
    if not isinstance(content, dict):
        raise InputError("params.yaml holds no keys. Copy one from a project made by `matchwright init`.")
    return content


def _load_within_limits(yaml: YAML, text: str, place: str) -> Any:
    """Aliases count as often as they are used, since a few lines of them can stand for billions of values."""
    too_deep = InputError(f"{place}: values are nested more than {MOST_DEPTH} deep. Use fewer levels.")
    yaml.max_depth = MOST_DEPTH + 1
    try:
        content = yaml.load(text)
    except MaxDepthExceededError:
        raise too_deep from None
    level, count = [content], 0
    for _ in range(MOST_DEPTH + 1):
        groups = [
            one.values() if isinstance(one, dict) else one for one in level if isinstance(one, dict | list)
        ]
        count += sum(map(len, groups))
        if count > MOST_VALUES:
            raise InputError(
                f"{place}: it holds more than {MOST_VALUES:,} values. Keep data in a file of its own."
            )
        level = [value for group in groups for value in group]
        if not level:
            return content
    raise too_deep


def _dump(yaml: YAML, document: CommentedMap) -> str:
    output = io.StringIO()
    yaml.dump(document, output)
    return output.getvalue()


def _field(model: _Model, path: tuple[Any, ...]) -> FieldInfo | None:
    field = FieldInfo(annotation=model)
    for key in path:
        if key not in _keys(field):
            return None
        field = _keys(field)[key]
    return field


def _keys(field: FieldInfo | None) -> dict[str, FieldInfo]:
    kind = field and field.annotation
    return kind.model_fields if isinstance(kind, type) and issubclass(kind, BaseModel) else {}


def _explain(model: _Model, mistake: Mapping[str, Any]) -> tuple[str, str]:
    path = tuple(mistake["loc"])
    if mistake["type"] in ("extra_forbidden", "invalid_key"):
        key = ".".join(map(str, path))
        return key, f"{key} is not a key. {suggest(str(path[-1]), _keys(_field(model, path[:-1])))}"
    while not (field := _field(model, path)):
        path = path[:-1]
    key = ".".join(path)
    if mistake["type"] == "value_error":
        reason = str(mistake["ctx"]["error"])
        return key, reason if not key or reason.startswith(key) else f"{key}: {reason}"
    reason = "It is a section of keys" if _keys(field) else mistake["msg"]
    return key, f"{key}: {mistake['input']!r} will not do. {reason}. ({field.description})"


def _comment(model: _Model, path: tuple[str, ...]) -> str | None:
    """The search space borrows the comments of the training keys that it varies."""
    field = _field(model, ("train", *path[2:]) if path[:2] == _SPACE and path[2:] else path)
    return field.description.removesuffix(".") if field and field.description else None


def _section(model: _Model, content: Mapping[str, Any], path: tuple[str, ...]) -> CommentedMap:
    section = CommentedMap()
    for key, value in content.items():
        _put(model, section, (*path, key), value)
    return section


def _put(model: _Model, section: CommentedMap, path: tuple[str, ...], value: Any) -> None:
    key = path[-1]
    in_space = path[:2] == _SPACE and isinstance(value, dict) and not _LEAF_KEYS & value.keys()
    is_section = isinstance(value, dict) and value and (in_space or _keys(_field(model, path)))
    section[key] = _section(model, value, path) if is_section else _inline(value)
    if key not in section.ca.items and not section.fa.flow_style() and (comment := _comment(model, path)):
        section.yaml_add_eol_comment(comment, key, column=36)


def _inline(value: Any) -> Any:
    inline: CommentedMap | CommentedSeq
    if isinstance(value, dict):
        inline = CommentedMap({key: _inline(item) for key, item in value.items()})
    elif isinstance(value, list | tuple):
        inline = CommentedSeq(map(_inline, value))
    else:
        return value
    inline.fa.set_flow_style()
    return inline


def _default_space(model: _Model) -> Any:
    field = _field(model, _SPACE)
    return field and field.get_default(call_default_factory=True)


def _assign(model: _Model, section: CommentedMap, path: tuple[str, ...], value: Any) -> None:
    if isinstance(value, dict) and _keys(_field(model, path)):
        for key, item in value.items():
            _assign(model, section, (*path, key), item)
        return
    if value is None and path[:2] == _SPACE and path[2:]:
        _stop_tuning(model, section, path)
        return
    for depth, key in enumerate(path[:-1], 1):
        if key not in section and path[:depth] == _SPACE:  # which is then changed, not begun anew
            _put(model, section, _SPACE, _default_space(model))
        if section.get(key) is None:
            section[key] = CommentedMap()
        if section[key] == {} and _keys(_field(model, path[:depth])):
            section[key].fa.set_block_style()  # so that its keys can have comments
        if not isinstance(section[key], dict):
            raise InputError(
                f"-S {'.'.join(path)}: {'.'.join(path[:depth])} is a value and has no keys. Set it whole."
            )
        section = section[key]
    _put(model, section, path, value)


def _stop_tuning(model: _Model, document: CommentedMap, path: tuple[str, ...]) -> None:
    """Take a key out of the search space. One that is out already is no mistake, if training has it."""
    if not isinstance(document.get("tune"), dict) or "space" not in document["tune"]:
        _assign(model, document, _SPACE, _default_space(model))
    if _take_out(document["tune"]["space"], path[2:]):
        if not document["tune"]["space"]:
            document["tune"]["space"] = _inline({})
        return
    for depth in range(2, len(path)):
        known = _keys(_field(model, ("train", *path[2:depth])))
        if known and path[depth] not in known:
            raise InputError(f"-S {'.'.join(path)}: train has no such key. {suggest(path[depth], known)}")


def _take_out(section: Any, path: tuple[str, ...]) -> bool:
    """False if `path` is not there. Sections that it leaves empty go too, since they would not load again."""
    if not isinstance(section, dict) or path[0] not in section:
        return False
    is_found = not path[1:] or _take_out(section[path[0]], path[1:])
    if is_found and not (path[1:] and section[path[0]]):
        del section[path[0]]
    return is_found
