"""Promotion from a log to a verdict, on stored splits and exported policies."""

from datetime import datetime, timedelta

import numpy as np
import pytest

from matchwright.pipeline.matching.contest import challenge, held_out, write_version
from matchwright.pipeline.matching.stages import store_selection, walk_forward
from matchwright.policies.store import read_policies
from tests.support.projects import run_stages, tiny_run


def times(random, day, count):
    """Between 08:00 and 18:00."""
    opening = datetime(2024, 1, 1, 8) + timedelta(days=day)
    return [opening + timedelta(seconds=int(one)) for one in np.sort(random.integers(0, 36_000, count))]


def write_log(root, days, header, rows_of_a_day):
    rows = [row for day in range(days) for row in rows_of_a_day(np.random.default_rng(day), day)]
    (root / "log.csv").write_text("\n".join([header, *rows, ""]))


def quotas(root, days=21):
    """About 300 orders for 240 slots, so the cheapest are best turned away."""

    def orders(random, day):
        for time in times(random, day, random.poisson(300)):
            yield f"{time},{time:%j%H%M%S}-{random.integers(1e6)},depot,{random.uniform(2, 10):.2f}"

    write_log(root, days, "time,arrival,resource,value", orders)
    return "threshold", ["data.tables.path=log.csv", "data.tables.capacity=240"]


def returns(root, days=21):
    """Eight vans, each busy for half an hour, and more orders than they can take."""

    def orders(random, day):
        for time in times(random, day, random.poisson(300)):
            yield f"{time},{time:%j%H%M%S}-{random.integers(1e6)},vans,{random.uniform(2, 10):.2f},1800"

    write_log(root, days, "time,arrival,resource,value,duration", orders)
    return "threshold", ["data.tables.path=log.csv", "data.tables.capacity=8", "problem.returning=true"]


def trips(root, days=21):
    """Some trips end in a suburb, from which a taxi has to come back empty."""

    def requests(random, day):
        for time in times(random, day, random.poisson(300)):
            origin, destination = random.choice(["centre", "suburb"], 2, p=[0.75, 0.25])
            yield f"{time},{origin},{destination},{random.uniform(2, 10):.2f},900"

    write_log(root, days, "time,origin,destination,value,duration", requests)
    flags = ["problem.kind=dispatch", "problem.max_wait=300", "data.tables.fleet=3"]
    return "worth", ["data.tables.path=log.csv", *flags]


def export(root, name, settings):
    """Walk forward as the select stage does, but among the rules alone."""
    run = tiny_run(root, "data.tables.cut=day", *settings)
    if not run.layout.rivals.exists():
        run_stages(run, "generate", "rivals")
    selection = walk_forward(run, {name: read_policies(run.layout.rivals)[name]})
    store_selection(run, selection)
    return held_out(root, 0)[1].mean()


@pytest.mark.operational
@pytest.mark.parametrize(("window", "test_days"), [("null", 14), (14, 9)])
@pytest.mark.parametrize("write", [trips, quotas, returns])
def test_a_tenth_more_replaces_greedy_in_one_run_on_three_weeks(tmp_path, write, window, test_days):
    rule, settings = write(tmp_path)
    settings += [f"data.tables.window={window}", f"rivals.rules=[greedy, {rule}]"]
    greedy_value = export(tmp_path, "greedy", settings)
    write_version(tmp_path, tmp_path / "champion")
    value = export(tmp_path, rule, settings)
    contest = challenge(tmp_path, tmp_path / "champion", tmp_path / "record")
    assert 1.07 < value / greedy_value < 1.13
    assert (contest.won, contest.figures["days"]) == (True, test_days)


@pytest.mark.operational
def test_a_stronger_guard_replaces_a_champion_that_earns_more(tmp_path):
    rule, settings = quotas(tmp_path)
    unguarded_value = export(tmp_path, rule, settings)
    write_version(tmp_path, tmp_path / "champion")
    assert export(tmp_path, rule, [*settings, "guard.rho=1"]) < 0.95 * unguarded_value
    assert challenge(tmp_path, tmp_path / "champion", tmp_path / "record").won
