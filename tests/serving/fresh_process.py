"""Play the cases in a JSON file live, and print the decisions and the heavy packages that it took."""

import json
import sys
from dataclasses import asdict
from pathlib import Path

import matchwright
from matchwright.serving import player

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
    player._MOVES_BEFORE_FIXING_TYPES = 5  # so that short episodes go both ways
    cases = json.loads(Path(sys.argv[1]).read_text())
    print(json.dumps({name: play(case) for name, case in cases.items()}))
