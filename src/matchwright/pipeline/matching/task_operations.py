"""What tracking, the registry, schedules and sweeps need to know of matching.

Every run imports this module, so the engine is imported only where it is used.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from matchwright.pipeline.fingerprints import own_sources
from matchwright.pipeline.matching.params import Params
from matchwright.pipeline.operations.protocol import Contest, Findings, SweepRow
from matchwright.pipeline.tracking.provenance import copy_model_code, digest

if TYPE_CHECKING:
    from matchwright.evaluation.summary import Summary


class MatchingOperations:
    model_output = "models/policy"
    artifact = "policy"
    model_code = "mlflow/policy_model.py"

    def data_name(self, params: Params) -> str:
        data = params.data
        if not data.is_log:
            return data.generator.name
        path = data.tables.path or data.tables.edges or data.tables.arrivals
        plain = [part for part in Path(str(path)).parts if not re.search(r"[*?\[]|^\.+$|^/$", part)]
        return "/".join(plain[-2:]) or str(path)

    def findings(self, reports: Path) -> Findings:
        from matchwright.evaluation.summary import Summary
        from matchwright.evaluation.verdict import reach_verdict

        summary = Summary.read(reports / "metrics.json")
        return Findings(dict(summary.metrics()), {"selected": summary.exported}, str(reach_verdict(summary)))

    def package(self, root: Path, folder: Path) -> None:
        from matchwright.pipeline.matching.versions import write_version

        write_version(root, folder)

    def copy_code(self, root: Path, target: Path) -> list[str]:
        return copy_model_code(root, target)

    def requirements(self, root: Path) -> list[str]:
        return []

    def check_packaged(self, root: Path, folder: Path) -> None:
        """The backtest has played the policy."""

    def code_hash(self, root: Path, folder: Path) -> str | None:
        from matchwright.policies.store import read_policy

        policy = read_policy(folder)
        sources = own_sources(root, [policy.name, policy.guard.expert.name if policy.guard else None])
        return digest(sources) if sources else None

    def hold_contest(self, root: Path, champion: Path, record: Path) -> Contest:
        from matchwright.pipeline.matching.versions import challenge

        return challenge(root, champion, record)

    def sweep_result(self, copy: Path) -> "Summary":
        from matchwright.evaluation.summary import Summary

        return Summary.read(copy / "reports" / "metrics.json")

    def sweep_row(self, params: dict[str, Any], results: Sequence["Summary"]) -> SweepRow:
        from matchwright.pipeline.matching.sweep_rows import summarise

        return summarise(params, results)
