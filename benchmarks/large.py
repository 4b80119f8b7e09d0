"""The whole pipeline on 1,000 resources x 100,000 arrivals with 10 edges each, tested on 2 episodes."""

import json
import tempfile
from pathlib import Path

from benchmarks.pipeline import measure
from benchmarks.support import detail, table


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder, "project")
        figures = measure(project, {}, "--example", "large")
        [details] = json.loads((project / "reports/metrics.json").read_text())["details"]
    ratios = {score["name"]: score["ratio"]["mean"] for score in details["scores"]}
    detail(table(["", "Large"], figures.cells().items()))
    shown = ", ".join(f"{name} {ratios[name]:.4f}" for name in ("network", "paced-prices", "greedy"))
    print(
        f"A run on 1,000 resources x 100,000 arrivals takes {figures.wall:.0f} s and "
        f"{figures.megabytes / 1000:.1f} GB. Ratios: {shown}."
    )


if __name__ == "__main__":
    main()
