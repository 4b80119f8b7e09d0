from matchwright.files import write_bytes
from matchwright.pipeline.matching.params import Params
from matchwright.pipeline.publishing import publish_run
from matchwright.pipeline.run import Run
from matchwright.pipeline.task import Findings
from matchwright.tuning.workers import LocalWorkers


def test_names_in_the_verdict_stay_text_in_markdown(tmp_path, monkeypatch):
    run = Run(tmp_path, Params())
    write_bytes(tmp_path / "reports/metrics.json", b"")
    monkeypatch.setattr(run.task, "results", lambda _: "<b>a_b</b> [c](d) wins (p < 0.01).")
    monkeypatch.setattr(run.task, "findings", lambda verdict: Findings({}, "", verdict))
    assert publish_run(run) == r"\<b\>a\_b\</b\> \[c\](d) wins (p \< 0.01)."


def test_a_worker_that_compiled_is_replaced_after_the_stage_and_one_that_loaded_stays(tmp_path):
    (tmp_path / "small.py").write_text("from matchwright.compiled import kernel\none = kernel(lambda: 1)\n")
    use = "import sys, small; small.one(); sys.modules['matchwright.small'] = small"
    run, stayed = Run(tmp_path, Params()), []
    run.timings.seconds["tune"] = 0
    for _ in range(2):
        with LocalWorkers([{"NUMBA_CACHE_DIR": str(tmp_path)}], tmp_path) as run._started_workers:
            run.workers.call(exec, use)
            run.close_stage("tune")
            stayed.append(run._started_workers is not None)
    assert stayed == [False, True]
