"""What the guard costs on the episodes of LOMAR's Table 1, and how best to train for it.

The expert is greedy and there is no slack. Each network trains once, untuned. The published figures are the
best of each row of that table.
"""

from benchmarks.sets import SETS
from benchmarks.support import detail, table, train_once
from matchwright.bounds import solve_optima
from matchwright.bounds.optima import ratios
from matchwright.policies.guard import guarded, make_guard
from matchwright.policies.policy import Policy
from matchwright.policies.rollout import rollout
from matchwright.policies.rules import fit_rule
from matchwright.policies.settings import GuardSettings

STEPS = 120_000
SOFT = 0.3  # typical gains
PUBLISHED = {0.4: "12.364 / 0.819", 0.6: "11.990 / 0.807", 0.8: "11.561 / 0.773"}  # Li, Yang and Ren, 2023


def main() -> None:
    task, test = SETS["movielens-10x60"](0)
    optimum = solve_optima(test, task.problem).value

    def cell(policy: Policy) -> str:
        values = rollout(policy, test).value
        return f"{values.mean():.3f} / {ratios(values, optimum).min():.3f}"

    expert, unaware = fit_rule("greedy", task.problem, task.train), train_once(task.trainer({}), STEPS)
    rows, softly = [], []
    for rho, published in PUBLISHED.items():
        guard = make_guard(GuardSettings(rho=rho), expert, task.train)
        trainer = task.trainer({}, guard=guard)
        hard, soft = (
            train_once(trainer, STEPS, config={"learner": {"guard_temperature": t}}) for t in (0, SOFT)
        )
        softly.append([rho, cell(soft)])
        rows.append([rho, cell(hard), cell(guarded(unaware, guard)), published])
    detail(table(["rho", "Trained under a soft guard"], softly))
    print(table(["rho", "Trained under it", "Added afterwards", "LOMAR"], rows))


if __name__ == "__main__":
    main()
