import pytest

from matchwright.problems import Problem
from matchwright.readers import Source, source_files, write_tables

HEAD = "episode,time,arrival,resource,value"
LOG = f"{HEAD}\nmon,2025-03-03 09:00,1,a,1\nmon,2025-03-03 10:00,2,b,2\ntue,2025-03-04 09:00,1,a,3\n"


def export(logs, folder, *rows, problem=None, head=HEAD, **tables):
    problem = problem or Problem()
    text = "".join(f"{row}\n" for row in (f"{head},chosen", *(f"{row}," for row in rows)))
    write_tables(logs.read(text, problem, **tables), problem, logs.folder / folder)


def left_out(logs):
    return {place.split("'")[1]: entry.reason for entry in logs.notes.left_out for place in entry.places}


def test_served_episodes_follow_the_log_with_their_own_resources(logs):
    export(logs, "out", "wed,2025-03-05 09:00,x,c,4", "wed,2025-03-05 09:30,y,b,5")
    episodes = logs.read(LOG, served="out")
    assert logs.spelled(episodes) == {
        "mon": [("1", {"a": 1}), ("2", {"b": 2})],
        "tue": [("1", {"a": 3})],
        "wed": [("x", {"c": 4}), ("y", {"b": 5})],
    }
    assert episodes.has_clock
    assert episodes.chosen is None
    assert logs.folder / "out/edges.parquet" in source_files(
        Source(path="edges.csv", served="out"), logs.folder
    )


@pytest.mark.parametrize(
    "row", ["x,2025-03-04 20:00,9,b,7", "tue,2025-06-01 09:00,9,b,7", "x,2025-06-01 09:00,9,a,3"],
    ids=["at the same time", "by the same name", "with the same arrivals"],
)  # fmt: skip
def test_an_episode_that_the_log_has_is_counted_once(logs, row):
    export(logs, "out", row, "wed,2025-03-05 09:00,1,a,4")
    assert logs.read(LOG, served="out").value.tolist() == [1, 2, 3, 4]
    assert left_out(logs) == {row.split(",")[0]: "the log has it already"}


def test_of_exports_that_overlap_the_last_counts(logs):
    export(logs, "out-9", "wed,2025-03-05 09:00,1,a,4", "thu,2025-03-06 09:00,1,a,5")
    export(logs, "out-10", "thu,2025-03-06 09:00,1,a,5", "thu,2025-03-06 10:00,2,a,6")
    assert logs.read(LOG, served="out-*").value.tolist() == [1, 2, 3, 4, 5, 6]


def test_the_window_ends_with_what_was_served(logs):
    export(logs, "out", "wed,2025-03-05 09:00,1,a,4")
    assert logs.read(LOG, served="out", window=2).episode_ids == ("tue", "wed")


def test_the_first_and_last_day_to_keep_hold_for_what_was_served(logs):
    rows = "sun,2025-03-02 09:00,1,a,7", "wed,2025-03-05 23:59,1,a,4", "thu,2025-03-06 00:00,1,a,5"
    export(logs, "out", *rows)
    episodes = logs.read(LOG, served="out", since="2025-03-03", until="2025-03-05")
    assert episodes.episode_ids == ("mon", "tue", "wed")
    assert left_out(logs) == {
        "sun": "the day is before --since 2025-03-03",
        "thu": "the day is after --until 2025-03-05",
    }


def test_a_log_with_no_times_keeps_episodes_whose_numbers_clash(logs):
    export(logs, "out", "0,2025-03-05 09:00,1,a,4")
    episodes = logs.read("arrival,resource,value\n1,a,1\n", served="out")
    assert (episodes.episode_ids, episodes.value.tolist(), episodes.time) == (("0", "served/0"), [1, 4], None)


def test_episodes_served_with_no_start_get_the_clock_of_the_log(logs):
    night = ("night,2025-03-05 23:00,1,a,5", "night,2025-03-06 01:00,2,a,6")
    export(logs, "out", "wed,2025-03-05 09:00,1,a,4", *night)
    episodes = logs.read(LOG, served="out")
    assert episodes.start[1:].tolist() == episodes.end[:-1].tolist()
    assert (episodes.episode_ids[2:], list(left_out(logs))) == (("wed",), ["night"])


def test_dispatch_keeps_the_logs_routes_and_learns_served_places(logs):
    dispatch, head = Problem("dispatch", max_wait=60), "time,origin,destination,value"
    fleet, routes = "resource,place\ncar,B\n", "origin,destination,duration\n"
    served_city = {"resources": fleet, "travel": routes + "B,C,7\nA,B,99\n", "cut": "day"}
    export(logs, "out", "2025-03-05 09:00,B,C,4", problem=dispatch, head=head, **served_city)
    log = f"{head}\n2025-03-04 09:00,A,B,3\n"
    episodes = logs.read(log, dispatch, resources=fleet, travel=routes + "A,B,5\n", cut="day", served="out")
    assert episodes.place_ids == ("A", "B", "C")
    assert [column.tolist() for column in (episodes.origin, episodes.destination)] == [[0, 1], [1, 2]]
    assert (episodes.travel_duration[0, 1], episodes.travel_duration[1, 2]) == (5, 7)


def test_coverage_joins_topics_and_types(logs):
    coverage, head = Problem("coverage"), "time,arrival,type,resource"

    def tables(kind, topic, value):
        return {
            "resources": f"resource,capacity,topics\na,1,{topic}\n",
            "interests": f"type,topic,value\n{kind},{topic},{value}\n",
            "cut": "day",
        }

    export(logs, "out", "2025-03-05 09:00,1,fan,a", problem=coverage, head=head, **tables("fan", "sport", 2))
    episodes = logs.read(
        f"{head}\n2025-03-04 09:00,1,wonk,a\n", coverage, served="out", **tables("wonk", "news", 3)
    )
    assert episodes.interests[episodes.arrival_type].tolist() == [[3, 0], [0, 2]]
    assert episodes.topics.tolist() == [[True, False], [False, True]]


def test_a_path_with_nothing_served_is_doubted_and_a_servers_file_is_explained(logs):
    assert len(logs.read(LOG, served="out")) == 2
    assert logs.signs == ["nothing-served"]
    assert "matchwright served OUT" in logs.refusal(LOG, served=logs.write("served.db", b"SQLite"))
