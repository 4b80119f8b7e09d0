"""Runs DVC's own command line in a project, with this interpreter and with current inputs."""

import logging
import re
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, chdir, suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

from matchwright.errors import InputError
from matchwright.layout import find_project
from matchwright.pipeline.dvc_adapter import Pipeline, logged_by
from matchwright.pipeline.inputs import SourceGoneError, refresh_inputs, undone_if_refused
from matchwright.pipeline.migrations import has_whole_log
from matchwright.pipeline.params import (
    changed_text,
    is_left_out,
    load_params,
    parse_assignment,
    parse_params,
    read_text,
)
from matchwright.pipeline.processes import (
    ProjectBusyError,
    environment_variables,
    own_python_first,
    project_lock,
    turn_off_telemetry,
)
from matchwright.pipeline.progress import say
from matchwright.pipeline.scaffold import check_copies

_RUNS = (["repro"], ["exp", "run"], ["experiments", "run"])
_CHANGES_RESULTS = ("checkout", "commit", "gc", "pull")
_TRANSFERS = ("push", "pull", "fetch")


def run_dvc(folder: Path, arguments: list[str]) -> int:
    """Run `dvc` with these `arguments` in the project `folder`, and return its exit status."""
    turn_off_telemetry()
    words = [word for word in arguments if word[:1] != "-"]
    if not words or {"-h", "--help"} & set(arguments):
        return _dvc(arguments)
    root, verb = find_project(folder).root, words[0]
    runs = any(words[: len(run)] == run for run in _RUNS)
    with ExitStack() as stack:
        stack.enter_context(chdir(root))
        stack.enter_context(environment_variables(own_python_first()))
        uses_cache = runs or verb in ("status", "push", "fetch", *_CHANGES_RESULTS)
        if uses_cache:
            stack.enter_context(project_lock(root))
            pipeline = Pipeline(root)
            _check_cache(pipeline)
        if runs:
            check_copies(root)
            with undone_if_refused(pipeline):
                refresh_inputs(pipeline, _params_of_experiment(root, arguments))
        elif verb == "status":
            _refresh_for_status(pipeline)
        elif verb == "push" and has_whole_log(root):
            _refresh_for_push(pipeline)
        if runs and verb != "repro":
            arguments = _adding_keys(arguments, read_text(root))
        logged = stack.enter_context(logged_by(logging.getLogger("dvc")))
        status = _dvc(arguments)
        if verb in ("pull", "fetch") and _check_cache(pipeline):
            status = status or 1
        if runs and status:
            with suppress(InputError):
                pipeline.restore_missing_outputs()
    errors = [record.exc_info[1] for record in logged if record.exc_info and record.levelno >= logging.ERROR]
    if errors and verb in _TRANSFERS:
        say(_advice(verb, errors[-1]))
    return status


def _check_cache(pipeline: Pipeline) -> list[str]:
    try:
        spoilt = pipeline.check_cache()
    except ProjectBusyError:
        raise
    except InputError:  # DVC's own command will say what is wrong with its files.
        return []
    for output in spoilt:
        say(f"{output} was restored from a damaged file, and is removed. `matchwright run` makes it again.")
    return spoilt


def _advice(verb: str, error: BaseException | None) -> str:
    from dvc.exceptions import CheckoutError

    if isinstance(error, CheckoutError):
        return "The DVC remote lacks those files. Push them from where they were made, or `matchwright run`."
    while error is not None:
        if isinstance(error, ImportError) and error.name:
            plug_in = error.name.partition(".")[0].replace("_", "-")
            return f"This remote needs a plug-in of DVC's. Install it with `pip install {plug_in}`."
        error = error.__cause__ or error.__context__
    return f"The DVC remote did not complete the {verb}. Nothing here is lost: try again when it is back."


def _dvc(arguments: list[str]) -> int:
    from dvc.cli import main

    logging.getLogger("dvc").setLevel(logging.INFO)
    logging.getLogger("dvc.output").addFilter(lambda record: record.getMessage() != "'history' is empty.")
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    return int(main(arguments))


def _refresh_for_status(pipeline: Pipeline) -> None:
    params = load_params(pipeline.root)
    try:
        refresh_inputs(pipeline, params)
    except SourceGoneError:
        say("The data that params.yaml names is gone, so this is the status of its last snapshot.")
    except InputError as error:
        say(f"warning: {error}")


def _refresh_for_push(pipeline: Pipeline) -> None:
    try:
        refresh_inputs(pipeline, load_params(pipeline.root))
    except SourceGoneError:
        raise InputError(
            "snapshot/ has every column of the log, and the log is gone. To push only the columns that are "
            "read, put the log back from snapshot/ where params.yaml names it."
        ) from None


def _assignments(arguments: list[str]) -> Iterator[tuple[int, int]]:
    """For each -S of `dvc exp run`: the index of its argument, and where the key starts in that."""
    for index, (before, word) in enumerate(pairwise(arguments), 1):
        flag = "" if before in ("-S", "--set-param") else "(?:-S|--set-param=)"
        if found := re.match(rf"{flag}(?:params\.yaml:)?(?=.)", word):
            yield index, found.end()


def _adding_keys(arguments: list[str], text: str) -> list[str]:
    """DVC sets only the keys that params.yaml shows, unless they begin with ++."""
    changed = list(arguments)
    for index, start in _assignments(arguments):
        flag, assignment = arguments[index][:start], arguments[index][start:]
        if is_left_out(text, assignment.partition("=")[0]):
            changed[index] = f"{flag}++{assignment}"
    return changed


def _params_of_experiment(root: Path, arguments: list[str]) -> Any:
    """`dvc exp run -S` may name other data or plug-ins, and changes params.yaml only later."""
    text = read_text(root)
    typed = [arguments[index][start:] for index, start in _assignments(arguments)]
    # The rest is Hydra's grammar (sweeps, +key, ~key, other files), which is DVC's to read.
    plain = [one for one in typed if one[:1].isalpha() and ":" not in one.partition("=")[0]]
    if "--queue" in arguments or "--temp" in arguments:
        plain = []
    return parse_params(changed_text(text, dict(map(parse_assignment, plain))))
