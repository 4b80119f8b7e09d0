"""The whole pipeline on 1,000 resources x 100,000 arrivals, and its network against dual descent."""

import json
import tempfile
from pathlib import Path

from benchmarks.pipeline import measure
from benchmarks.support import table


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder, "project")
        figures = measure(project, {}, "--example", "large").cells()
        [details] = json.loads((project / "reports/metrics.json").read_text())["details"]
    ratios = {score["name"]: score["ratio"]["mean"] for score in details["scores"]}
    for name in ("network", "paced-prices", "dual-descent", "greedy"):
        figures[f"Ratio of {name}, on {details['episodes']} test episodes"] = f"{ratios[name]:.4f}"
    print(table(["", "Large"], figures.items()))


if __name__ == "__main__":
    main()
