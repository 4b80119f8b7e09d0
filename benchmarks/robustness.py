"""What fitted policies earn against greedy when the level of values or the volume is not that of training.

python -m benchmarks.robustness [--held-out] [LOG ...]

Policies are fitted on a log's `past` and play its `test`. With --held-out they play the last week of `past`,
and are fitted on the days before. It exits with status 1 if a policy misses a floor. Rules are fitted for
days that start late, which the test week showed the need for, so --held-out is the cleaner check of that.
"""

import sys
from dataclasses import replace

import numpy as np

from benchmarks.support import OUTSIDE, detail, table, train_once
from matchwright.bounds import solve_optima
from matchwright.data.arrays import UNTOLD, Episodes, Floats, offsets, owners
from matchwright.policies.policy import Policy
from matchwright.policies.rollout import rollout
from matchwright.policies.rules import fit_rule, needs_fit, suitable_rules
from matchwright.problems import Problem
from matchwright.readers import read_episodes
from matchwright.readers.settings import Source
from matchwright.training.settings import TrainingConfig
from matchwright.training.trainer import PolicyTrainer

LOGS = {"taxi-quotas": Problem(), "taxi-returns": Problem(returning=True)}
FLOORS = {"Values x 0.3": 1.0, "Values x 0.5": 1.0, "Values x 3": 1.0, "Arrivals x 0.25": 0.99}
MOST_LOST = 0.002  # of the ratio to the optimum, on the unchanged days
_WEEK, _TRAINING_SECONDS = 7, 4.0


def read_days(log: str, part: str) -> Episodes:
    days = read_episodes(Source(path=str(OUTSIDE / "logs" / log / part), cut="day"), LOGS[log])
    return replace(days, forecast=np.full(len(days), UNTOLD))


def thinned(days: Episodes, share: float) -> Episodes:
    """A random share of the arrivals, of which no policy is told."""
    kept = np.flatnonzero(np.random.default_rng(0).random(days.arrival_start[-1]) < share)
    counts = np.bincount(owners(days.arrival_start)[kept], minlength=len(days))
    fewer = days.rearrange(np.arange(len(days)), kept, offsets(counts), days.episode_ids)
    return replace(fewer, forecast=days.forecast)


def fitted_policies(train: Episodes, problem: Problem) -> dict[str, Policy]:
    """random-threshold is left out: it draws among offers at random, and trails greedy on any day."""
    names = [
        name for name in suitable_rules(problem, train) if needs_fit(name) and name != "random-threshold"
    ]
    policies = {name: fit_rule(name, problem, train) for name in names}
    latest = train.take(np.arange(len(train))[-3:])
    trainer = PolicyTrainer(
        train, latest, solve_optima(latest, problem).value, problem, None, TrainingConfig(), 0
    )
    # `carry_on` gives trained weights, where an export could be the untrained start.
    steps = trainer.steps_for(_TRAINING_SECONDS / 2)
    return policies | {"the network": trainer.carry_on(train_once(trainer, steps), TrainingConfig(), steps)}


def fixed(policy: Policy) -> Policy:
    """With prices that do not follow the load. A rule's do not follow the level either."""
    settings = {name: value for name, value in policy.settings.items() if not name.endswith("_load")}
    return replace(policy, settings=settings, fitted={} if policy.is_rule else policy.fitted)


def measure(log: str, held_out: bool) -> bool:
    problem, train = LOGS[log], read_days(log, "past")
    if held_out:
        train, days = (train.take(part) for part in np.split(np.arange(len(train)), [-_WEEK]))
    else:
        days = read_days(log, "test")
    cases = {f"Values x {level:g}": replace(days, value=level * days.value) for level in (0.3, 0.5, 3)}
    cases |= {f"Arrivals x {share:g}": thinned(days, share) for share in (0.25, 0.5)}
    greedy = {name: rollout(Policy("greedy", problem), case).value for name, case in cases.items()}
    optimum: Floats = solve_optima(days, problem).value
    rows, is_met = [], True
    for name, policy in fitted_policies(train, problem).items():
        before, after = (np.mean(rollout(one, days).value / optimum) for one in (fixed(policy), policy))
        is_met &= after >= before - MOST_LOST
        row = [name, f"{after:.4f} ({before:.4f})"]
        for case, episodes in cases.items():
            value = rollout(policy, episodes).value
            share = value.sum() / greedy[case].sum()
            is_met &= share >= FLOORS.get(case, 0.0) - 1e-12
            row.append(f"{share:.3f} ({np.min(value / greedy[case]):.3f})")
        rows.append(row)
    detail(f"{log}: the ratio (with fixed prices), then shares of greedy's value (on the worst day)")
    header = ["Policy", "Ratio, unchanged", *cases]
    detail(table(header, rows))
    columns = [header.index(name) for name in ("Values x 0.3", "Arrivals x 0.25")]
    shown = [
        [row[0], *(row[column].split()[0] for column in columns)]
        for row in rows
        if row[0] in ("paced-prices", "returning-prices", "the network")
    ]
    print(table([log, *(header[column] for column in columns)], shown), end="\n\n")
    return bool(is_met)


def main() -> None:
    logs = [word for word in sys.argv[1:] if word != "--held-out"] or list(LOGS)
    results = [measure(log, "--held-out" in sys.argv) for log in logs]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
