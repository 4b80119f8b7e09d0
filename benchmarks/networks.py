"""Each network's ratio and time after a default run: `python -m benchmarks.networks [NETWORK]...`"""

import json
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.support import table
from matchwright.training.settings import NETWORKS
from tests.support.scratch import matchwright


def measure(network: str, project: Path) -> list[str]:
    matchwright(project, "init", "-S", f"train.policy.network={network}")
    began = time.monotonic()
    matchwright(project, "run")
    seconds = time.monotonic() - began
    (backtest,) = json.loads((project / "reports/metrics.json").read_text())["details"]
    ratio = {score["name"]: score["ratio"]["mean"] for score in backtest["scores"]}
    row = [network, f"{ratio['network']:.4f}", f"{ratio['paced-prices']:.4f}", f"{seconds:.0f}"]
    print(*row, file=sys.stderr, flush=True)
    return row


def main() -> None:
    rows = []
    for network in sys.argv[1:] or NETWORKS:
        with tempfile.TemporaryDirectory() as folder:
            rows.append(measure(network, Path(folder, "project")))
    print(table(["Network", "Ratio", "paced-prices", "Seconds"], rows))


if __name__ == "__main__":
    main()
