"""The guard that params.yaml asks for. Training and selection each build it, and get the same."""

from matchwright.data.arrays import Episodes
from matchwright.pipeline.matching.run import Run
from matchwright.policies.guard import Guard, make_guard
from matchwright.policies.rules import fit_rule


def project_guard(run: Run, train: Episodes) -> Guard | None:
    settings = run.params.guard
    if not settings.rho:
        return None
    return make_guard(settings, fit_rule(settings.expert, run.problem, train, run.params.seed), train)
