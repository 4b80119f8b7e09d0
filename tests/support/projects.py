"""Small projects whose stages run in the test's own process, without DVC, Prefect or MLflow."""

import importlib
import pickle

from matchwright.pipeline.matching.checks import check_run
from matchwright.pipeline.matching.params import Params
from matchwright.pipeline.matching.snapshot import DataSource
from matchwright.pipeline.params import changed_text, parse_assignment, parse_params, render_params
from matchwright.pipeline.run import Run
from matchwright.tuning.workers import Workers, receive
from tests.support.scratch import TINY

DEFAULT_TEXT = render_params(Params())
STAGES = ("generate", "rivals", "tune", "select", "evaluate")


class InlineWorkers(Workers):
    count = 1

    def call(self, function, *arguments):
        return function(*pickle.loads(pickle.dumps(arguments)))

    def close(self):
        pass

    def _share(self, key, content):
        receive(key, content)


def params_with(*assignments):
    return parse_params(changed_text(DEFAULT_TEXT, dict(map(parse_assignment, assignments))))


def take_snapshot(root, params):
    source = DataSource(params)
    source.copy(root, source.files(root))


def tiny_run(root, *assignments, workers=None):
    params = params_with(*(f"{key}={value}" for key, value in TINY.items()), *assignments)
    (root / "params.yaml").write_text(render_params(params))
    take_snapshot(root, params)
    run = Run(root, params)
    run._started_workers = workers or InlineWorkers()
    return run


def run_stages(run, *names):
    check_run(run, new_data="generate" in names)
    for name in names:
        importlib.import_module(f"stages.{name}").main(run)
    return run
