"""A few made-up days of each problem, as the frames and keywords that a notebook would pass."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl

NAMES = ("<script>alert(1)</script>", "=1+1", "[bold]$x$")
PROBLEMS = ("matching", "free_disposal", "pooled", "adwords", "coverage", "returning", "dispatch")


def requests(days, count, seed):
    random = np.random.default_rng(seed)
    counts = random.poisson(count, days)
    seconds = np.concatenate(
        [86_400 * day + np.sort(random.integers(86_400, size=n)) for day, n in enumerate(counts)]
    )
    times = [datetime(2025, 3, 3) + timedelta(seconds=int(second)) for second in seconds]
    return pl.DataFrame({"time": times, "arrival": np.arange(len(times))})


def edges(days=8, count=30, seed=0):
    """Each arrival has an edge to about two of the three resources, worth 1 to 9."""
    random = np.random.default_rng(seed + 1)
    pairs = requests(days, count, seed).join(pl.DataFrame({"resource": NAMES}), how="cross")
    pairs = pairs.with_columns(value=random.uniform(1, 9, len(pairs)).round(2))
    return pairs.filter(random.random(len(pairs)) < 0.7)


def roster(*capacities):
    return pl.DataFrame({"resource": NAMES, "capacity": capacities or (4, 3, 2)})


def log(problem, days=8):
    """The main table, and the keywords that go with it."""
    table, flags = edges(days), {"cut": "day", "resources": roster()}
    if problem == "free_disposal":
        return table, flags | {"free_disposal": True}
    if problem == "pooled":
        return table, flags | {"pooled": True, "resources": roster(1, 1, 1).with_columns(group=pl.lit("g"))}
    if problem == "adwords":
        return table, flags | {"problem": "adwords", "resources": roster(30, 20, 10)}
    if problem == "coverage":
        interests = pl.DataFrame(
            {"type": ["0", "0", "1"], "topic": ["a", "b", "b"], "value": [1.0, 2.0, 5.0]}
        )
        topics = roster().with_columns(topics=pl.Series(["a", "b", "a|b"]))
        table = table.drop("value").with_columns(type=pl.col("arrival") % 2)
        return table, flags | {"problem": "coverage", "resources": topics, "interests": interests}
    if problem == "returning":
        table = table.with_columns(duration=3600 * (1 + pl.col("arrival") % 7))
        return table, flags | {"returning": True, "resources": roster(1, 1, 1)}
    if problem == "dispatch":
        trips, random = requests(days, 30, 0), np.random.default_rng(2)
        trips = trips.with_columns(
            origin=random.choice(NAMES, len(trips)),
            destination=random.choice(NAMES, len(trips)),
            value=random.uniform(1, 9, len(trips)).round(2),
            duration=random.integers(600, 20_000, len(trips)),
        )
        return trips, {"cut": "day", "problem": "dispatch", "max_wait": 300, "fleet": 3}
    return table, flags
