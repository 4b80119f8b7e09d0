"""Play the cases in a JSON file live, and print the decisions and the heavy packages that it took."""

import json
import sys
from dataclasses import asdict
from pathlib import Path

import matchwright
from matchwright.policies.dispatch import live as dispatch
from matchwright.policies.matching import live_player as matching

HEAVY = ("torch", "prefect", "dvc", "mlflow", "xgboost")


def play(case):
    policy, decisions = matchwright.load_policy(case["folder"]), []
    for start, arrivals, real_ends in case["episodes"]:
        episode = policy.start(**start, seed=7)
        for step, arrival in enumerate(arrivals):
            if step == 3:
                episode = policy.restore(episode.save())
            decision = episode.decide(**arrival)
            if decision.resource in real_ends[step]:
                episode.end_job(step=step, time=real_ends[step][decision.resource])
            decisions.append(asdict(decision))
    return {"decisions": decisions, "imported": [name for name in HEAVY if name in sys.modules]}


if __name__ == "__main__":
    # So that short episodes go both ways.
    matching.STEPS_BEFORE_FIXING_TYPES = dispatch.STEPS_BEFORE_FIXING_TYPES = 5
    cases = json.loads(Path(sys.argv[1]).read_text())
    print(json.dumps({name: play(case) for name, case in cases.items()}))
