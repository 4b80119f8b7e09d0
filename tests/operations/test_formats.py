import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from matchwright import InputError
from matchwright.episodes.arrays import from_matrices
from matchwright.episodes.seen import Seen
from matchwright.workflow.operations.schedules import Schedule
from matchwright.workflow.tracking.delivery import Delivery
from matchwright.workflow.tracking.record import read_records
from matchwright.workflow.tracking.store import Store, read_versioned

FIXTURES = Path(__file__).parents[1] / "fixtures"


def test_a_first_version_outbox_is_delivered(tmp_path):
    store = Store(tmp_path)
    shutil.copytree(FIXTURES / "outbox-v1" / "outbox", store.outbox)
    logged = {}
    delivery = Delivery(store, logged)
    delivery.deliver()
    run = delivery.client.get_run(logged["one"]["run"])
    assert (run.info.status, run.info.start_time, run.info.end_time) == ("FINISHED", 1000, 5000)
    assert (run.data.params, run.data.metrics) == (
        {"seed": "3", "guard.rho": "0.5"},
        {"seconds/generate": 1.5},
    )
    assert run.data.tags["dvc.input.snapshot"] == "a.dir"
    hashes = Path(delivery.client.download_artifacts(run.info.run_id, "hashes.json", str(tmp_path)))
    assert read_versioned(hashes) == read_versioned(FIXTURES / "outbox-v1" / "hashes.json")
    assert store.receipts() == read_versioned(FIXTURES / "outbox-v1" / "receipts-local.json")
    assert read_records(store) == []


def test_a_first_version_schedule_opens(tmp_path):
    shutil.copytree(FIXTURES / "schedule-v1", tmp_path / ".work" / "schedule")
    stored = read_versioned(tmp_path / ".work/schedule/schedule.json")
    schedule = Schedule(**stored | {"project": str(tmp_path)})
    assert (schedule.cron, schedule.warm_start, schedule.on_failure) == ("0 3 * * *", True, "./alarm")
    assert schedule.last_tick() == "2024-05-01T03:00:09+00:00 FAILED: The disk is full."


def test_a_first_version_record_of_seen_episodes_still_recognises_them():
    arrivals = (np.arange(400 * 2).reshape(400, 2) / 7) % 11 + np.arange(400)[:, None]
    seen = Seen.read(FIXTURES / "seen-v1")
    assert seen.spans.tolist() == [[0, 199]]
    assert seen.touches(from_matrices(arrivals.reshape(4, 100, 2))).tolist() == [True, True, False, False]


def test_a_newer_format_is_refused(tmp_path):
    (path := tmp_path / "record.json").write_text(json.dumps({"version": 2}))
    with pytest.raises(InputError, match="Upgrade matchwright"):
        read_versioned(path)
