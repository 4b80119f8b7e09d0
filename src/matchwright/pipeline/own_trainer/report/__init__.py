"""The report of a tuning: one HTML page that needs no other file, and its figures for DVC."""

import base64
import io
from pathlib import Path
from statistics import fmean
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from matchwright.files import atomic_folder, write_bytes, write_json
from matchwright.layout import JOURNAL
from matchwright.pipeline.own_trainer.evaluation import Evaluation, Results
from matchwright.pipeline.own_trainer.model import TunedModel
from matchwright.pipeline.own_trainer.params import Params
from matchwright.pipeline.run import Run
from matchwright.tuning import plot_story, read_journal, story
from matchwright.tuning.configs import flatten


def write_report(run: Run[Params], model: TunedModel, evaluation: Evaluation) -> None:
    """Write metrics.json, plots/tuning.json and report.html to reports/.

    Args:
        run: What the stage was given.
        model: The winner, from `load_model`.
        evaluation: Its final test, from `evaluate_model`.
    """
    tuning = story(read_journal(run.layout.tuned / JOURNAL))
    means = {metric: fmean(values) for metric, values in evaluation.items()}
    results = Results(model.objective, model.trial, len(tuning["trials"]), model.metrics, means)
    curve = [
        {"generation": one["number"], "best": one["best"], "median": one["median"]}
        for one in tuning["generations"]
        if one["number"]
    ]
    with atomic_folder(run.layout.reports) as draft:
        results.write(draft)
        write_json(draft / "plots" / "tuning.json", curve)
        write_bytes(draft / "report.html", _page(run.params, results, model, tuning).encode())


def _page(params: Params, results: Results, model: TunedModel, tuning: dict[str, Any]) -> str:
    pages = Environment(
        loader=FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=StrictUndefined
    )
    pages.filters["figure"] = _figure
    return pages.get_template("report.html").render(
        trainer=params.trainer.function,
        results=results,
        config=flatten(model.config),
        story=tuning,
        pictures={name: _png(figure) for name, figure in plot_story(tuning).items()},
    )


def _figure(value: object) -> object:
    if value is None:
        return ""
    return f"{value:.4g}" if isinstance(value, float) else value


def _png(figure: Any) -> str:
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=120)
    return base64.b64encode(picture.getvalue()).decode()
