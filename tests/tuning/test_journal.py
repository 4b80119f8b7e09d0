import errno
import io
import json
import os
import shutil
from pathlib import Path

import pytest

from matchwright.tuning import Tuner, TuningError, plot_story, read_journal, replay, run_trial, story, tune
from tests.tuning import toys

FIXTURE = Path(__file__).parents[1] / "fixtures" / "journal-v1" / "journal.jsonl"
SMALL = toys.settings(population=3, generations=3, keep=1)


@pytest.mark.parametrize("keep_base", [False, True])
def test_a_run_that_is_reopened_after_every_third_trial_equals_the_unbroken_one(tmp_path, keep_base):
    def trainer(trial):
        toys.reporting(toys.quality(trial.config) + len(trial.checkpoint or ""))(trial)

    settings, base = toys.scouting(population=6, generations=4, steps=16, keep_base=keep_base), toys.POOR
    unbroken = tune(trainer, settings, base)
    assert any(trial.picked == "model" for trial in unbroken.journal.trials)
    while records := (tuner := Tuner(settings, base, folder=tmp_path / "live")).ask():
        for record in records[::-1][:3]:
            tuner.tell(run_trial(trainer, record))
    assert toys.stored(tuner.result(), tmp_path) == toys.stored(unbroken, tmp_path)


def test_the_order_of_results_and_a_late_duplicate_change_nothing(tmp_path):
    tuner = Tuner(toys.settings())
    while records := tuner.ask():
        for record in [*reversed(records), records[0]]:
            tuner.tell(run_trial(toys.planted, record))
    assert toys.stored(tuner.result(), tmp_path) == toys.stored(tune(toys.planted, toys.settings()), tmp_path)


def test_a_kill_or_a_full_disk_at_any_write_resumes_to_the_same_bytes(tmp_path, monkeypatch):
    expected = toys.stored(tune(toys.planted, SMALL), tmp_path)
    kills = []

    def copy_the_folder(descriptor):
        kills.append(shutil.copytree(tmp_path / "live", tmp_path / f"killed-{len(kills)}"))

    monkeypatch.setattr(os, "fsync", copy_the_folder)
    tune(toys.planted, SMALL, folder=tmp_path / "live")
    assert len(kills) == 1 + 3 + 9 * 2

    for number, killed in enumerate(kills):
        writes = iter(range(1000))

        def fill_the_disk(descriptor, number=number, writes=writes):
            if next(writes) == number:
                raise OSError(errno.ENOSPC, "No space left on device")

        monkeypatch.setattr(os, "fsync", fill_the_disk)
        with pytest.raises(OSError, match="No space"):
            tune(toys.planted, SMALL, folder=(full := tmp_path / f"full-{number}"))
        torn = shutil.copytree(killed, tmp_path / f"torn-{number}")
        if (journal := torn / "journal.jsonl").exists() and killed.joinpath("checkpoints").exists():
            journal.write_bytes(journal.read_bytes() + b'{"trial":{"na')
        for folder in (killed, torn, full):
            assert toys.stored(tune(toys.planted, SMALL, folder=folder), tmp_path) == expected
            assert len(read_journal(folder).trials) == 9


@pytest.mark.parametrize("trainer", [toys.planted, toys.noise])
def test_the_disk_holds_at_most_twice_the_population(tmp_path, trainer):
    held = []

    def counting(trial):
        trainer(trial)
        held.append(len(list((tmp_path / "checkpoints").iterdir())))

    result = tune(counting, toys.scouting(population=4, cost_model={"enabled": False}), folder=tmp_path)
    assert len(held) > 30 and max(held) <= 2 * 4
    assert {path.stem for path in (tmp_path / "checkpoints").iterdir()} == set(result.finalists)


@pytest.mark.parametrize("change", [{"seed": 1}, {"identity": "new data"}, {"start": b"1.0"}])
def test_a_folder_with_another_run_is_refused_unless_restarting(tmp_path, change):
    tune(toys.planted, SMALL, folder=tmp_path)
    with pytest.raises(TuningError, match="holds a run with other settings"):
        Tuner(SMALL, folder=tmp_path, **change)
    assert Tuner(SMALL, folder=tmp_path, restart=True).ask() == []
    assert Tuner(SMALL, folder=tmp_path, restart=True, **change).ask()[0].name == "g00-m00"


def test_a_damaged_checkpoint_and_a_second_writer_are_noticed(tmp_path):
    first, second = Tuner(SMALL, folder=tmp_path), Tuner(SMALL, folder=tmp_path)
    toys.advance(first, toys.planted)
    with pytest.raises(TuningError, match="another tuner"):
        second.ask()
    (tmp_path / "checkpoints" / f"{first.journal.best().name}.checkpoint").write_bytes(b"0")
    with pytest.raises(TuningError, match=r"g00-m0\d\.checkpoint: the checkpoint is missing or damaged"):
        Tuner(SMALL, folder=tmp_path)
    assert Tuner(SMALL, folder=tmp_path, restart=True).journal.trials == []


def test_only_the_live_journal_has_times_and_tracebacks(tmp_path):
    def trainer(trial):
        if trial.name == "g00-m01":
            raise OSError(str(tmp_path))
        toys.planted(trial)

    content, _ = toys.stored(tune(trainer, SMALL, folder=tmp_path), tmp_path)
    assert "Traceback" in read_journal(tmp_path).trials[1].traceback
    assert not any(word.encode() in content for word in (str(tmp_path), "Traceback", "seconds", "finished"))


def test_replay_repeats_the_winner_or_trains_its_schedule_afresh():
    result = tune(toys.noise, toys.settings(generations=6))
    assert len({str(trial.config) for trial in result.schedule}) > 1
    assert replay(toys.noise, result.journal).checkpoint == result.checkpoint
    configs = []
    fresh = replay(lambda t: (configs.append(t.config), toys.noise(t)), result.journal, seed=5)
    assert fresh.checkpoint != result.checkpoint
    assert configs == [trial.config for trial in result.schedule]


def test_version_one_opens_whole(tmp_path):
    journal = read_journal(FIXTURE)
    assert [trial.ending for trial in journal.members(0)] == [
        "completed",
        "infeasible",
        "failed",
        "completed",
    ]
    assert [trial.name for trial in journal.schedule()] == ["g00-m03", "g01-m03"]
    assert journal.best().score == 13
    journal.save(tmp_path / "again.jsonl")
    assert read_journal(tmp_path / "again.jsonl") == journal


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b'"version":1', b'"version":4', "version 4.*Upgrade"),
        (b"matchwright-journal", b"other", "not a tuning journal"),
        (b'"ending":"infeasible"', b'"ending":"odd"', "line 4: .*ending"),
        (b'{"generation":{', b"{{", "line 2: the entry is damaged"),
    ],
)
def test_a_newer_or_damaged_journal_is_refused(tmp_path, old, new, message):
    (tmp_path / "journal.jsonl").write_bytes(FIXTURE.read_bytes().replace(old, new))
    with pytest.raises(TuningError, match=message):
        read_journal(tmp_path)


def test_the_story_is_plain_data_and_can_be_drawn():
    told = json.loads(json.dumps(story(read_journal(FIXTURE)), allow_nan=False))
    assert [trial["name"] for trial in told["trials"] if trial["winning"]] == ["g00-m03", "g01-m03"]
    assert [trial["rank"] for trial in told["trials"][:4]] == [0.5, 0.0, None, 1.0]
    assert told["evaluations"] == [{"step": 10, "score": 3}, {"step": 20, "score": 13}]
    figures = plot_story(told)
    assert [axes.get_title() for axes in figures["schedules"].axes] == told["keys"]
    assert max(figures["lineage"].axes[0].lines, key=lambda line: line.get_lw()).get_xydata().tolist() == [
        [10, 3],
        [20, 13],
    ]
    for figure in figures.values():
        figure.savefig(io.BytesIO(), format="png", dpi=30)


def test_version_three_opens_whole(tmp_path):
    fixture = FIXTURE.parents[1] / "journal-v3" / "journal.jsonl"
    journal = read_journal(fixture)
    assert [(one.number, one.stop) for one in journal.generations][-4:] == [(0, 1), (1, 8), (2, 16), (3, 24)]
    assert (journal.header.inherited, journal.header.settings["population"]) == (
        len(journal.generations) - 1,
        3,
    )
    assert replay(toys.planted, journal).entry.score == journal.best().score
    journal.save(tmp_path / "again.jsonl")
    assert (tmp_path / "again.jsonl").read_bytes() == fixture.read_bytes()


def test_a_lost_workers_draft_goes_with_its_trial_and_a_users_files_stay(tmp_path):
    tuner, folder = Tuner(SMALL, folder=tmp_path), tmp_path / "checkpoints"
    first, *_ = tuner.ask()
    staying = {".draft-g00-m01.checkpoint", "g00-m01.checkpoint.bak", "mine.checkpoint"}
    for name in (*staying, ".draft-g00-m00.checkpointlost"):
        (folder / name).touch()
    tuner.tell(run_trial(toys.planted, first))
    assert {path.name for path in folder.iterdir()} == staying | {"g00-m00.checkpoint"}
