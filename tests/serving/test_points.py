"""Live dispatch between coordinates."""

from dataclasses import replace
from datetime import UTC, datetime
from functools import cache

import numpy as np
import pytest

from matchwright.data.arrays import SECOND, SKIP
from matchwright.data.coordinates import kilometres
from matchwright.data.travel import Travel, with_estimates
from matchwright.environments.audit import audit
from matchwright.errors import InputError
from matchwright.policies.rollout import replay_chosen, rollout
from matchwright.policies.rules import fit_rule
from matchwright.problems import Problem
from matchwright.readers import Source, read_episodes
from matchwright.readers.columns import TRIP_POINTS
from matchwright.serving.archive import add_to_archive
from tests.data.test_coordinates import BAD_POINTS, BERLIN, KM_NORTH, fitted, read, trips, with_point

MOVING = Problem("dispatch", max_wait=300, moves=True, move_every=900, empty_cost=2)
AWAY = (BERLIN[0] + 20 * KM_NORTH, BERLIN[1])


@cache
def past_and_today():
    """Speed halves at noon. One trip starts off the map and one ends there, and half have no duration."""
    past = fitted(trips(), MOVING)
    today = with_point(with_point(trips(80, seed=1, day=2), 3, "origin", AWAY), 70, "destination", AWAY)
    today = today.with_columns(today["duration"].clone().scatter(range(1, 80, 2), None))
    return past, with_estimates(read(today, MOVING), past)


def sure_of_its_speed(name):
    """As if the past had no durations, so that the speed alone gives a missing one, as in a backtest."""
    policy = fit_rule(name, MOVING, past_and_today()[0])
    return replace(policy, fitted={key: array for key, array in policy.fitted.items() if key != "overruns"})


def moment(time):
    return datetime.fromtimestamp(time / SECOND, UTC).isoformat()


def test_a_server_matches_and_moves_as_the_backtest_does_and_exports_the_points(site, tmp_path):
    policy, today = sure_of_its_speed("planned"), past_and_today()[1]
    expected, centres = rollout(policy, today), Travel.of(today).cells.centres
    assert len(expected.moves) and (expected.choice != SKIP).sum() > 20 and expected.choice[3] == SKIP
    audit(today, MOVING, expected.choice, expected.moves)

    server, names = site(policy), today.roster(0)
    places = dict(zip(names, (centres[today.place] + 1e-4).tolist(), strict=True))
    server.post(
        "/episodes",
        {"id": "day", "start": moment(today.start[0]), "end": moment(today.end[0]), "places": places},
    )
    ticks = list(range(today.start[0], today.time[-1] + 1, 900 * SECOND))
    chosen, moves = [], []
    for step, time in enumerate(today.time):
        while ticks and ticks[0] <= time:
            moves += server.post("/episodes/day/moves", {"time": moment(ticks.pop(0))}).json()["moves"]
        duration = None if step % 2 else today.logged_duration[step]
        trip = dict(zip(TRIP_POINTS, today.trip_points[step].ravel(), strict=True))
        answer = server.post(
            "/episodes/day/decide", trip | {"time": moment(time), "value": 10, "duration": duration}
        )
        chosen.append(answer.json()["resource"])
        if step == 40:
            server = site(policy)
    assert chosen == [None if choice == SKIP else names[choice] for choice in expected.choice]
    made = expected.moves[expected.moves["time"] <= today.time[-1]]
    assert [move["resource"] for move in moves] == [names[vehicle] for vehicle in made["resource"]]
    assert [(move["lat"], move["lon"]) for move in moves] == pytest.approx(centres[made["destination"]])

    earned = server.post("/episodes/day/close").json()["value"]
    archive = add_to_archive(tmp_path / "served.db", folder := tmp_path / "tables", format="csv")
    again = read_episodes(Source(path=folder), MOVING)
    assert not archive.notes and not again.estimated
    for name in ("trip_points", "origin", "destination", "trip_duration", "place", "travel_slowness"):
        assert getattr(again, name) == pytest.approx(getattr(today, name))
    replayed = replay_chosen(MOVING, again)
    assert (replayed.value.item(), len(replayed.moves)) == (pytest.approx(earned), len(moves))
    assert not replayed.refused.any()

    longer = read(trips(), MOVING, served=str(folder))
    assert longer.arrival_counts.tolist() == [600, 80] and "travel" in longer.estimated
    slower = read_episodes(Source(path=folder, speed=again.map_scale.speed / 2), MOVING)
    assert slower.travel_duration == pytest.approx(2 * again.travel_duration, abs=2)


def serve_a_morning(server, day):
    """The value of a cab that is sent ahead, and then takes a trip."""
    path, edge = f"/episodes/{day}", (BERLIN[0] + 2.5 * KM_NORTH, BERLIN[1])
    server.post("/episodes", {"id": day, "start": day, "places": {"cab": edge}})
    assert server.post(f"{path}/moves", {"time": f"{day} 08:30"}).json()["moves"]
    server.post(f"{path}/decide", trip(BERLIN) | {"time": f"{day} 09:00"})
    return server.post(f"{path}/close").json()["value"]


@pytest.fixture
def two_maps(site, tmp_path):
    """An export of a day on an earlier map, and of one on the newest; and what that day earned."""
    serve_a_morning(site(fit_rule("planned", MOVING, fitted(trips(), MOVING, speed=12))), "2025-03-02")
    earned = serve_a_morning(site(fit_rule("planned", MOVING, past_and_today()[0])), "2025-03-03")
    return add_to_archive(tmp_path / "served.db", tmp_path / "tables", format="csv"), earned


def test_an_export_has_the_newest_map_and_names_the_days_of_others(two_maps, tmp_path):
    archive, earned = two_maps
    assert archive.notes == [
        "Episodes whose policy had other travel times than the newest, which the tables hold: "
        "1, in '2025-03-02'."
    ]
    log = read_episodes(Source(path=tmp_path / "tables"), MOVING)
    assert log.place_ids == past_and_today()[0].place_ids
    assert replay_chosen(MOVING, log).value[1] == pytest.approx(earned)


def test_a_damaged_map_is_refused_by_name(two_maps, tmp_path):
    for table, old, new, message in [
        ("map_cells", "\n8", "\nx", "line 2.* is no H3 cell"),
        ("map_cells", "speed", "pace", "no column 'speed'"),
        ("map_hours", "\n3,", "\n24,", "is no hour of the day"),
        ("map_hours", "\n3,1.0", "\n3,0", "the slowness .* will not do"),
        ("map_hours", "UTC", "Asia/Tokyo", "differs from"),
    ]:
        whole = (file := tmp_path / "tables" / f"{table}.csv").read_text()
        file.write_text(whole.replace(old, new, 1))
        with pytest.raises(InputError, match=message):
            read_episodes(Source(path=tmp_path / "tables"), MOVING)
        file.write_text(whole)
    for table in ("map_cells", "map_hours"):
        (tmp_path / "tables" / f"{table}.csv").unlink()
    with pytest.raises(InputError, match=r"chosen_moves\.csv: it belongs to a map"):
        read_episodes(Source(path=tmp_path / "tables"), MOVING)


@pytest.fixture
def day(live):
    return live(sure_of_its_speed("nearest")).start(places={"cab": BERLIN}, start="2025-03-02")


def trip(origin, destination=BERLIN):
    return dict(zip(TRIP_POINTS, (*origin, *destination), strict=True), value=9, time="2025-03-02 09:00")


def test_a_point_beyond_all_past_trips_is_served_and_the_drive_takes_time(day):
    outskirts = (BERLIN[0] + 3.5 * KM_NORTH, BERLIN[1])
    assert day.decide(**trip(outskirts)).resource is None
    day.move("cab", {"lat": outskirts[0], "lon": outskirts[1]})
    decision = day.decide(**trip(outskirts))
    assert decision.resource == "cab" and 0 < decision.wait < 120
    assert decision.ends_in - decision.wait == pytest.approx(
        120 * 1.3 * kilometres(*np.array([outskirts, BERLIN])), rel=0.05
    )


@pytest.mark.parametrize(("point", "fault"), [case[1:] for case in BAD_POINTS if case[0] == BERLIN])
def test_a_bad_point_is_refused_by_name(day, point, fault):
    with pytest.raises(InputError, match=f"^origin_lat, origin_lon: the point .* {fault}"):
        day.decide(**trip(point))
    with pytest.raises(InputError, match=f"^destination_lat, destination_lon: the point .* {fault}"):
        day.decide(**trip(BERLIN, point))
    with pytest.raises(InputError, match=fault):
        day.move("cab", point)


@pytest.mark.parametrize("place", ["harbour", "off the map", "52.5", "nan,13.4", (52.5, np.inf)])
def test_a_vehicle_stands_only_at_a_point(day, place):
    with pytest.raises(InputError, match=r"is no point|is out of range"):
        day.move("cab", place)
