"""Every rule on every outside set, over five seeds: `python -m benchmarks.quality`.

A seed draws the training data, where there is a generator, and all else that is random. The AdWords
exercise is one episode, split by time and scored against an LP bound, and gap1 has two test episodes.
"""

import json
import multiprocessing
import sys
from itertools import product

from benchmarks.sets import SETS
from benchmarks.support import detail, kept_results, table
from matchwright.bounds import solve_optima
from matchwright.bounds.optima import ratios
from matchwright.errors import InputError
from matchwright.evaluation.statistics import estimate
from matchwright.files import write_json
from matchwright.policies.policy import Policy
from matchwright.policies.rollout import rollout
from matchwright.policies.rules import RULE_NAMES, fit_rule, suitable_rules

SEEDS = range(5)
WORK = kept_results("quality")
_REFERENCE = {  # Others' work on the same episodes: CORL's own code, and LOMAR's Table 1.
    "gmission-10x30": "CORL's greedy 0.7678",
    "gmission-10x60": "CORL's network 0.894",
    "gmission-var-10x60": "CORL's greedy 0.6950",
    "er-10x30": "CORL's greedy 0.7400",
    "triangular-10x60": "CORL's greedy 0.6632",
    "thick-z-10x60": "CORL's greedy 0.5905",
    "movielens-10x60": "LOMAR 0.977",
}


def mean_ratios(name: str, seed: int) -> dict[str, float]:
    if (kept := WORK / f"{name}-{seed}.json").exists():
        return json.loads(kept.read_text())
    task, test = SETS[name](seed)
    policies: list[Policy] = [
        fit_rule(rule, task.problem, task.train, seed) for rule in suitable_rules(task.problem, task.train)
    ]
    optimum, found = solve_optima(test, task.problem).value, {}
    for policy in policies:
        try:
            found[policy.name] = float(ratios(rollout(policy, test, seed).value, optimum).mean())
        except InputError as refusal:
            print(f"{name}: {refusal}", file=sys.stderr)
    write_json(kept, found)
    print(f"{name}, seed {seed}", file=sys.stderr)
    return found


def column(runs: list[dict[str, float]]) -> dict[str, str]:
    """The mean with half its 95% interval in ten-thousandths, and the best in bold."""
    found = {
        name: estimate([run[name] for run in runs]) for name in runs[0] if all(name in run for run in runs)
    }
    best = max(round(one.mean, 4) for name, one in found.items() if name != "best-online")
    cells = {}
    for name, one in found.items():
        mark = "**" if round(one.mean, 4) == best else ""
        cells[name] = f"{mark}{one.mean:.4f}{mark} ±{((one.high or one.mean) - one.mean) * 1e4:.0f}"
    return cells


def main() -> None:
    cases = [(name, seed) for seed, name in product(SEEDS, SETS)]
    with multiprocessing.get_context("spawn").Pool(int(sys.argv[1]) if sys.argv[1:] else None) as pool:
        results = dict(zip(cases, pool.starmap(mean_ratios, cases, chunksize=1), strict=True))
    columns = {name: column([results[name, seed] for seed in SEEDS]) for name in SETS}
    for names in (list(SETS)[:5], list(SETS)[5:]):
        rows = [[policy, *(columns[name].get(policy, "") for name in names)] for policy in RULE_NAMES]
        rows = [row for row in rows if any(row[1:])] + [
            ["Reference", *(_REFERENCE.get(name, "") for name in names)]
        ]
        detail(table(["Policy", *names], rows))
    shown = ("greedy", "paced-prices", "best-online")
    means = [
        [name, *(f"{estimate([results[name, seed][rule] for seed in SEEDS]).mean:.4f}" for rule in shown)]
        for name, cells in columns.items()
        if "best-online" in cells
    ]
    print(table(["Set", *shown], means))


if __name__ == "__main__":
    main()
