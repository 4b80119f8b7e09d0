"""`episode.moves`, and its route."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from matchwright import InputError, compare
from matchwright.data.arrays import SECOND
from matchwright.policies.rollout import replay_chosen, rollout
from matchwright.policies.store import save_policy
from matchwright.readers import Source, read_episodes
from matchwright.serving.archive import add_to_archive
from matchwright.serving.export import read_served
from tests.serving.cases import calls, chosen_names, written
from tests.support.cities import MOVERS, MOVING, fitted, mornings, with_shifts
from tests.support.server import Client, running_server

DAY = replace(with_shifts(mornings(1, "test")), stated_forecast=np.full(1, np.nan))
START = calls(DAY, 0)[0] | {"end": written(DAY.end[0]), "seed": 0}
PATH = f"/episodes/{START['id']}"


def requests():
    """The day's ticks and trips in order, as routes and bodies."""
    ticks = range(DAY.start[0], DAY.end[0], round(MOVING.move_every * SECOND))
    events = [("moves", {"time": written(tick)}) for tick in ticks]
    events += [("decide", trip | {"id": step}) for step, trip in enumerate(calls(DAY, 0)[1])]
    return sorted(events, key=lambda event: datetime.fromisoformat(event[1]["time"]))


def assert_as_in_the_backtest(policy, replies, value):
    outcome, roster = rollout(policy, DAY), DAY.roster(0)
    moves = [move for reply in replies for move in reply.get("moves", ())]
    assert len(moves) >= 3  # a network with random weights makes few
    assert [
        (one["resource"], one["destination"], datetime.fromisoformat(one["arrives"])) for one in moves
    ] == [
        (roster[vehicle], DAY.place_ids[place], datetime.fromisoformat(written(arrives)))
        for vehicle, place, arrives in outcome.moves[["resource", "destination", "arrives"]].tolist()
    ]
    assert [one["resource"] for one in replies if "step" in one] == chosen_names(DAY, outcome.choice)
    assert value == pytest.approx(outcome.value[0])


@pytest.mark.parametrize("name", MOVERS)
def test_moves_equal_the_backtests_though_asked_twice_and_across_crashes(site, tmp_path, name):
    served, replies = site(fitted(name)), []
    served.post("/episodes", START)
    for number, (route, body) in enumerate(requests()):
        replies.append(served.post(f"{PATH}/{route}", body).json())
        if number % 40 == 39:
            served.service.rest() if number % 80 == 39 else None
            served = site()
        if route == "moves":
            assert served.post(f"{PATH}/moves", body).json() == replies[-1]
    value = served.post(f"{PATH}/close").json()["value"]
    assert_as_in_the_backtest(fitted(name), replies, value)

    assert read_served(tmp_path / "served.db").earned.sum() == pytest.approx(value)
    add_to_archive(tmp_path / "served.db", tmp_path / "tables", format="csv")
    read = read_episodes(Source(path="tables"), MOVING, tmp_path)
    assert replay_chosen(MOVING, read).value == pytest.approx([value])
    if name == MOVERS[0]:
        flags = {
            "problem": "dispatch",
            "max_wait": MOVING.max_wait,
            "moves": True,
            "move_every": MOVING.move_every,
        }
        assert compare(str(tmp_path / "tables"), "chosen", **flags).results()["value"][0] == pytest.approx(
            value
        )


def test_all_times_of_one_tick_get_one_answer_and_no_tick_is_asked_for_early(live):
    now = datetime.now(UTC)
    episode = live(fitted(MOVERS[0])).start(start=now - timedelta(seconds=1))
    first, before = episode.moves(), episode.save()
    assert (episode.moves(now + timedelta(seconds=200)), episode.save()) == (first, before)
    with pytest.raises(InputError, match="has not come yet"):
        episode.moves(now + timedelta(hours=1))


@pytest.mark.operational
def test_moves_equal_the_backtests_across_kill_9(tmp_path):
    policy, events, replies = fitted("flow"), requests(), []
    save_policy(policy, tmp_path / "policy")
    for part in (events[:70], events[70:]):
        with running_server(tmp_path, "policy") as (process, port), Client(port) as client:
            client.ask("/episodes", START)
            replies += [client.ask(f"{PATH}/{route}", body) for route, body in part]
            value = client.ask(PATH)["value"]
            process.kill()
    assert_as_in_the_backtest(policy, replies, value)
