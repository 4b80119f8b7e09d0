import re

from prometheus_client.parser import text_string_to_metric_families

from matchwright.policies.rules import fit_rule
from matchwright.problems import Problem
from matchwright.serving.live import ActivePolicy, warmed_up
from tests.serving.cases import draw, with_guard


def samples(served):
    families = text_string_to_metric_families(served.get("/metrics").text)
    return {
        (sample.name.removeprefix("matchwright_"), *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }


def test_metrics_count_what_was_committed_once(site):
    days = draw("matching", 2, 0)
    takes_nothing = fit_rule("threshold", Problem(), days).with_settings(cutoff=99)
    served = site(ActivePolicy(warmed_up(with_guard(takes_nothing, days, rho=1.0), version=4)))
    served.post("/episodes", {"id": "day", "capacities": {"0": 2}})
    for _ in range(2):
        served.post("/episodes/day/decide", {"id": "a", "edges": {"0": 0.5}})
    served.post("/episodes/day/decide-list", {"arrivals": [{"edges": {"0": 0.25}}, {"edges": {}}]})
    served.post("/episodes/day/decide-list", {"arrivals": [{"edges": {}}, {"edges": {"bo": 1}}]})
    served.post("/episodes/night/decide", {"edges": {}})
    found = samples(served)
    counts = {"decisions": 3, "repeats": 1, "skips": 1, "value": 0.75, "guard_overrides": 2}
    assert {name: found[(f"{name}_total",)] for name in counts} == counts
    assert found["errors_total", "decide", "404"] == found["errors_total", "decide_list", "422"] == 1
    assert (found["request_seconds_count", "decide"], found[("model_version",)]) == (3, 4)
    buckets = [
        count for key, count in found.items() if key[0] == "request_seconds_bucket" and "decide" in key
    ]
    assert buckets == sorted(buckets) and buckets[-1] == 3 and found["request_seconds_sum", "decide"] > 0
    counted = {(re.sub("_(total|count)$", "_created", name), *labels) for name, *labels in found}
    assert {key for key in counted if not key[0].startswith("process_")} <= found.keys()
    assert 0 < found[("decisions_created",)] <= found["request_seconds_created", "decide"]


def test_a_callers_text_makes_no_series(site):
    served = site()

    def series_after(name):
        served.post("/episodes", {"id": name, "capacities": {name: 1}})
        served.post(f"/episodes/{name}/decide", {"id": name, "edges": {name: 1}})
        served.get(f"/{name}")
        served.get("/metrics")
        return set(samples(served))

    assert series_after("first") == series_after("second")
