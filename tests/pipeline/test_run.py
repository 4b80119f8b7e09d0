from matchwright.pipeline.matching.params import Params
from matchwright.pipeline.publishing import publish_run
from matchwright.pipeline.run import Run


def test_names_in_the_verdict_stay_text_in_markdown(tmp_path, monkeypatch):
    run = Run(tmp_path, Params())
    monkeypatch.setattr(run.task, "verdict", lambda _: "<b>a_b</b> [c](d) wins (p < 0.01).")
    assert publish_run(run) == r"\<b\>a\_b\</b\> \[c\](d) wins (p \< 0.01)."
