"""What tracking, the registry, schedules and sweeps need to know of a user's own trainer."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from matchwright.layout import Layout
from matchwright.pipeline.own_trainer import packaging
from matchwright.pipeline.own_trainer.evaluation import Results
from matchwright.pipeline.own_trainer.params import Params
from matchwright.pipeline.task import Contest, Findings


@dataclass(frozen=True)
class Row:
    params: dict[str, Any]
    objective: str
    scores: list[float]  # by seed

    def cells(self) -> dict[str, str]:
        spread = f" ± {stdev(self.scores):.2g}" if len(self.scores) > 1 else ""
        return {self.objective: f"{fmean(self.scores):.4g}{spread}"}

    def caption(self) -> str:
        seeds = len(self.scores)
        return f"Means and standard deviations over {seeds} seeds." if seeds > 1 else "One seed each."


class TrainerOperations:
    model_output = "models/tuned"
    artifact = "model"
    model_code = "mlflow/trainer_model.py"

    def data_name(self, params: Params) -> str:
        return Path(params.data.path).name if params.data.path else params.trainer.function.partition(":")[0]

    def findings(self, reports: Path) -> Findings:
        results = Results.read(reports)
        metrics = {f"tuning/{key}": value for key, value in results.tuning.items()}
        metrics |= {f"evaluation/{key}": value for key, value in results.evaluation.items()}
        return Findings(
            metrics | {results.objective: results.score}, {"selected": results.trial}, results.verdict
        )

    def package(self, root: Path, folder: Path) -> None:
        from matchwright.pipeline.own_trainer.contest import write_version

        write_version(root, folder)

    def copy_code(self, root: Path, target: Path) -> list[str]:
        return packaging.copy_code(root, target)

    def requirements(self, root: Path) -> list[str]:
        return packaging.requirements(root)

    def check_packaged(self, root: Path, folder: Path) -> None:
        packaging.check_predicts(root, folder)

    def code_hash(self, root: Path, folder: Path) -> None:
        """The hash is in model.json. Editing the trainer is everyday work, and does not end a contest."""

    def hold_contest(self, root: Path, champion: Path, record: Path) -> Contest:
        from matchwright.pipeline.own_trainer.contest import challenge

        return challenge(root, champion)

    def sweep_result(self, copy: Path) -> Results:
        return Results.read(Layout(copy).reports)

    def sweep_row(self, params: dict[str, Any], results: Sequence[Results]) -> Row:
        return Row(params, results[0].objective, [one.score for one in results])
