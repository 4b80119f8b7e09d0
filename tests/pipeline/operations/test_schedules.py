import os
import shutil
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import psutil
import pytest

from matchwright import InputError
from matchwright.pipeline.operations.schedules import Schedule, _first_tick, read_schedule, stop_schedule
from matchwright.pipeline.tracking.store import read_versioned

FIXTURES = Path(__file__).parents[2] / "fixtures"


def test_a_reused_process_id_is_not_taken_for_the_schedule(tmp_path):
    me = psutil.Process()
    schedule = Schedule(str(tmp_path), "* * * * *", pid=os.getpid(), process_started=me.create_time())
    assert schedule.process() == me
    assert replace(schedule, process_started=me.create_time() - 60).process() is None


def test_the_first_tick_is_the_one_that_prefect_will_fire():
    first = _first_tick(Schedule("", "@yearly", "Asia/Tokyo"))
    assert (first.strftime("%m-%d %H:%M %z"), first > datetime.now(UTC)) == ("01-01 00:00 +0900", True)
    for never in ("0 0 30 2 *", "at three"):
        with pytest.raises(InputError, match="no cron expression, or never fires"):
            _first_tick(Schedule("", never))


def test_a_copy_of_a_project_has_no_schedule(tmp_path):
    Schedule(str(tmp_path / "one"), "* * * * *").save()
    shutil.copytree(tmp_path / "one", tmp_path / "two")
    assert read_schedule(tmp_path / "one").cron == "* * * * *"
    with pytest.raises(InputError, match="has no schedule"):
        stop_schedule(tmp_path / "two")


def test_a_second_version_schedule_keeps_its_pruning(tmp_path):
    stored = read_versioned(FIXTURES / "schedule-v2" / "schedule.json", 2)
    Schedule(**stored | {"project": str(tmp_path)}).save()
    assert read_schedule(tmp_path).keep == 30


def test_a_first_version_schedule_opens(tmp_path):
    shutil.copytree(FIXTURES / "schedule-v1", tmp_path / ".work" / "schedule")
    stored = read_versioned(tmp_path / ".work/schedule/schedule.json")
    schedule = Schedule(**stored | {"project": str(tmp_path)})
    assert (schedule.cron, schedule.warm_start, schedule.on_failure) == ("0 3 * * *", True, "./alarm")
    assert schedule.last_tick() == "2024-05-01T03:00:09+00:00 FAILED: The disk is full."
