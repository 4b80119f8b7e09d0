import csv
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import matchwright
from matchwright.cli import main
from matchwright.data.arrays import from_matrices
from matchwright.errors import InputError
from matchwright.evaluation import comparison
from matchwright.policies.guard import guarded, make_guard
from matchwright.policies.rules import fit_rule, needs_fit
from matchwright.policies.settings import GuardSettings
from matchwright.policies.store import save_policy
from matchwright.problems import Problem
from matchwright.readers import write_tables
from tests.support import frames


@pytest.fixture
def compare(tmp_path, monkeypatch, capsys):
    """In `log`, greedy earns 2 + 1 and the optimum 8 + 4. The log itself took the 8 alone."""
    monkeypatch.chdir(tmp_path)
    Path("log").mkdir()
    Path("log/edges.csv").write_text(
        'arrival,resource,value\n01,=1+1,2\n01,"<script>,",1\n02,=1+1,8\n02,"<script>,",1\n03,"<script>,",4\n'
    )
    Path("log/resources.csv").write_text('resource,capacity,group\n=1+1,1,g\n"<script>,",1,g\n')
    Path("log/arrivals.csv").write_text("arrival,chosen\n01,\n02,=1+1\n03,\n")

    def run(line, status=0):
        with pytest.raises(SystemExit) as ending:
            main(["compare", *line.split()])
        out, err = capsys.readouterr()
        assert ending.value.code == status, err
        return err if status else json.loads(out) if "--json" in line else out

    return run


def values(found):
    return {policy["name"]: policy["value"] for policy in found["policies"]}


def test_json_has_the_fixed_shape(compare):
    found = compare("log --policy greedy --json")
    assert found.pop("told").startswith("No policy was told how many arrivals would come.")
    assert found == {
        "episodes": 1,
        "forecast": "learned",
        "optimum": {"value": 12, "exact": True},
        "policies": [{"name": "greedy", "value": 3, "ratio": 0.25, "worst_ratio": 0.25}],
    }


@pytest.mark.parametrize(
    ("flags", "forecast", "told"),
    [
        ("--forecast exact", "exact", "exact number of arrivals"),
        ("--forecast 7", 7, "expect 7 arrivals"),
        ("--forecast mean --fit log", "mean", "expect 3 arrivals an episode, the mean"),
        ("--fit log", "learned", "its own forecast"),
    ],
)
def test_every_output_says_what_the_policies_were_told(compare, flags, forecast, told):
    found = compare(f"log --policy greedy {flags} --json")
    assert found["forecast"] == forecast and told in found["told"]
    assert told in " ".join(compare(f"log --policy greedy {flags}").split())


def test_with_no_fit_a_rule_that_plans_knows_only_the_earlier_episodes(compare):
    def secretary(lengths, flags=""):
        rows = [f"{e},{a},r,{a + 1}" for e, length in enumerate(lengths) for a in range(length)]
        Path("rising.csv").write_text("\n".join(["episode,arrival,resource,value", *rows]))
        compare(f"rising.csv --policy secretary --results each.csv {flags}")
        return [float(row["value"]) for row in csv.DictReader(Path("each.csv").read_text().splitlines())]

    # It watches 37% of the count that it expects, and then takes the next arrival, which is the best so far.
    assert secretary([10, 100, 100], "--forecast exact") == [4, 37, 37]
    assert secretary([10, 100, 100]) == secretary([10, 100, 30]) == [4, 21]


OWN_RULES = """
def planner(request):
    return request.offers[0].resource if request.step >= request.forecast - 1 else None

def eager(request):
    return request.offers[0].resource

def by_id(request):
    return min(request.offers, key=lambda offer: {"=1+1": 0, "<script>,": 1}[offer.resource]).resource
"""


@pytest.fixture
def own_rules(compare, monkeypatch, tmp_path):
    Path("house_rules.py").write_text(OWN_RULES)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("house_rules", None)


def test_no_day_is_scored_on_a_made_up_forecast(compare, own_rules):
    rows = [f"{day},{step},r,{step + 1}" for day in range(3) for step in range(5)]
    Path("rising.csv").write_text("\n".join(["episode,arrival,resource,value", *rows]))
    found = compare("rising.csv --policy house_rules:planner --policy greedy --json")
    assert (found["episodes"], values(found)) == (2, {"house_rules:planner": 5, "greedy": 1})
    assert "The first episode is left out" in found["caution"]
    assert matchwright.what_if("rising.csv", "house_rules:planner").to_dict()["unchanged"] == 5
    for flags in ("--policy house_rules:planner --forecast 5", "--policy house_rules:eager", ""):
        assert compare(f"rising.csv {flags} --json")["episodes"] == 3
    assert "Give --forecast N" in compare("log --policy house_rules:planner", status=2)


def test_the_report_says_what_a_rule_that_looks_up_ids_could_not_play(compare, own_rules):
    compare("log --policy house_rules:by_id --report report.html")
    page = Path("report.html").read_text(encoding="utf-8")
    assert "cannot play “Twice the size”, “Twice the resources” (KeyError: " in page


def test_a_rules_file_gets_advice_that_works(compare, own_rules):
    assert "Write house_rules:eager." in compare("log --policy house_rules.py:eager", status=2)
    Path("log/mine.py").write_text(OWN_RULES)
    advice = compare("log --policy log/mine.py", status=2)
    assert "Write mine:FUNCTION" in advice and f"PYTHONPATH={Path('log').resolve()}" in advice


def test_a_log_of_winners_gets_no_verdict_until_it_has_the_possible_matches(compare):
    rows = [f"{day},{kind},{who},5" for day in range(8) for kind, who in (("any", "a"), ("picky", "b"))]
    Path("won.csv").write_text("\n".join(["episode,kind,resource,value", *rows]))
    Path("edges.csv").write_text("episode,arrival,resource,value\n" + "\n".join(rows))
    said = " ".join(compare("edges.csv --policy greedy --policy balance").split())
    assert "No verdict: this log seems to list only the matches that were made." in said
    assert "--column chosen=YOURS" in said and "Headroom" not in said
    assert compare("edges.csv --against greedy --json")["policies"][1]["test"]["finding"] == "no verdict"
    assert "No verdict" in repr(matchwright.what_if("edges.csv", rank=True))

    Path("possible.csv").write_text("type,resource,value\nany,a,5\nany,b,6\npicky,b,5\n")
    advised = "--arrivals won.csv --column type=kind --column arrivals.chosen=resource"
    found = compare(f"possible.csv {advised} --policy greedy --against chosen --json")
    assert "no_verdict" not in found and found["policies"][0]["test"]["difference"] == -4


def test_single_edges_that_compete_for_capacity_keep_their_verdict():
    rows = [(day, step, "ab"[step % 2], step + 1) for day in range(6) for step in range(6)]
    found = matchwright.compare(pl.DataFrame(rows, ["episode", "arrival", "resource", "value"], orient="row"))
    assert not found.summary.no_verdict and "only the chosen matches" in found.summary.caution


def test_decisions_keep_names_and_ids_as_text(compare):
    save_policy(fit_rule("greedy", Problem(), None), Path("saved"))
    found = compare("log --policy ./saved/ --policy chosen --decisions out.csv --results each.csv --json")
    assert list(values(found).items()) == [("./saved/", 3), ("chosen", 8)]
    rows = list(csv.reader(Path("out.csv").read_text().splitlines()))
    assert rows[0] == ["policy", "episode", "arrival", "resource"]
    assert [(row[0], row[2], row[3]) for row in rows[1:5]] == [
        ("./saved/", "01", "'=1+1"),
        ("./saved/", "02", "<script>,"),
        ("./saved/", "03", ""),
        ("chosen", "01", ""),
    ]
    assert [float(row["value"]) for row in csv.DictReader(Path("each.csv").read_text().splitlines())] == [
        3,
        8,
    ]


def test_against_the_log(compare):
    found = compare("log --policy greedy --against chosen --json")
    assert (values(found), found["against"]["value"]) == ({"greedy": 3}, 8)
    test = found["policies"][0]["test"]
    assert (test["difference"], test["losses"], test["finding"]) == (-5, 1, "too few")


def test_the_default_rules_depend_on_fit(compare, random_episodes):
    write_tables(random_episodes(12), Problem(), Path("many"))
    plain, fitted = values(compare("many --json")), values(compare("many --fit many --json"))
    assert "greedy" in plain
    assert not any(map(needs_fit, plain))
    assert set(fitted) > {*plain, "threshold"}


def test_a_folder_brings_its_problem_and_pooled_overrides_it(compare):
    save_policy(fit_rule("greedy", Problem(free_disposal=True), None), Path("disposing"))
    save_policy(fit_rule("greedy", Problem(), None), Path("plain"))
    assert values(compare("log --policy disposing --json")) == {"disposing": 12}
    pooled = compare("log --policy plain --pooled --json")
    assert (values(pooled), pooled["optimum"]["value"]) == ({"plain": 4}, 8)
    assert "different problems" in compare("log --policy plain --policy disposing", status=2)


def test_guard_flags_add_and_remove_a_guard(compare, random_episodes):
    test = random_episodes(12)
    write_tables(test, Problem(), Path("many"))
    threshold, greedy = fit_rule("threshold", Problem(), test), fit_rule("greedy", Problem(), None)
    save_policy(guarded(threshold, make_guard(GuardSettings(rho=1), greedy, test)), Path("safe"))
    saved, removed, replaced = (
        compare(f"many --policy safe --json {flags}")["policies"][0]
        for flags in ("", "--rho 0", "--rho 0.5 --slack 100 --expert balance")
    )
    assert (saved["guard"]["rho"], saved["guard"]["breaches"]) == (1, 0)
    assert saved["value"] < removed["value"] == replaced["value"]
    assert "guard" not in removed
    assert replaced["guard"]["expert"] == "balance"


def test_seed_and_ties_reach_the_rules(compare):
    Path("tie.csv").write_text(
        "episode,arrival,resource,value\n" + "".join(f"{e},1,a,1\n{e},1,b,1\n{e},2,a,1\n" for e in range(50))
    )
    first, once, again, other = (
        values(compare(f"tie.csv --policy greedy --json {flags}"))["greedy"]
        for flags in ("", "--ties random", "--ties random", "--ties random --seed 1")
    )
    assert first == 1 < once == again != other


def test_table_and_report(compare):
    table = compare("log --policy greedy --unit EUR --report out/report.html")
    assert "Too few episodes to tell" in table
    assert "3.00 EUR" in Path("out/report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("log --policy gredy", "Did you mean 'greedy'?"),
        ("log --policy models/none", "neither a rule nor a policy folder"),
        ("log --policy threshold", "--fit DATA"),
        ("log --policy log", "policy.json"),
        ("log/edges.csv --against chosen", "column 'chosen'"),
        ("log --forecast soon", "--forecast: 'soon'"),
        ("log --effort 0", "--effort: 0 is out of range"),
        ("log --rho 1.5", "from 0 to 1"),
        ("log --returning --rho 0.5", "--rho: no promise can be proved"),
        ("log --rho nan", "from 0 to 1"),
        ("log --rho 0.5 --slack -1", "--slack"),
        ("log --expert greedy", "Add --rho"),
        ("log --rho 0.5 --expert threshold", "--fit DATA"),
        ("log --decisions log/edges.csv", "part of the input"),
        ("log --decisions a.csv --results a.csv", "also the file"),
        ("log --report log", "not an ordinary file"),
    ],
)
def test_mistakes_name_their_fix(compare, flags, message):
    assert message in compare(flags, status=2)


@pytest.mark.parametrize("flag", ["--decisions", "--results", "--report"])
def test_a_link_is_not_replaced_by_an_output(compare, flag):
    Path("kept.txt").write_text("kept")
    Path("link").symlink_to("kept.txt")
    assert "'link' is a link" in compare(f"log {flag} link", status=2)
    assert Path("link").is_symlink() and Path("kept.txt").read_text() == "kept"


def test_a_plain_comparison_imports_nothing_heavy(compare):
    script = (
        "import atexit, sys; from matchwright.cli import main\n"
        "atexit.register(lambda: print(*sys.modules, file=sys.stderr))\n"
        "main('compare log --policy greedy --json'.split())"
    )
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert json.loads(ran.stdout)["episodes"] == 1
    assert not {"torch", "matplotlib", "scipy.stats", "mlflow", "prefect", "dvc"} & set(ran.stderr.split())


@pytest.mark.operational
def test_generalised_assignment_of_150_edges_is_exact_unless_effort_is_cut(compare):
    random = np.random.default_rng(0)
    uses = random.integers(5, 26, (30, 5))
    edges = {"arrival": np.repeat(np.arange(30), 5), "resource": np.tile(np.arange(5), 30)}
    pl.DataFrame(edges | {"use": uses.ravel(), "value": random.integers(15, 26, 150)}).write_csv("gap.csv")
    exact, bound = (
        compare(f"gap.csv --capacity 70 --policy greedy --json {flags}")["optimum"]
        for flags in ("", "--effort 0.01")
    )
    assert (exact["exact"], bound["exact"]) == (True, False)
    assert exact["value"] == round(exact["value"]) < bound["value"]


def test_policies_are_passed_as_they_are_and_keep_apart_by_name(compare):
    edges = pl.read_csv("log/edges.csv", schema_overrides={"arrival": pl.String})
    greedy = fit_rule("greedy", Problem(), None)
    picky = fit_rule("threshold", Problem(), from_matrices([[[2.0], [4.0]]]))

    found = comparison.compare(edges, [greedy, picky, "greedy"], against=picky, capacity=1).to_dict()
    assert values(found) == {"greedy (2)": 3, "threshold": 12, "greedy": 3}
    assert (found["against"]["name"], found["policies"][0]["test"]["difference"]) == ("threshold", -9)
    named = comparison.compare(edges, {"old": "greedy", "new": picky}, against="old", capacity=1).to_dict()
    assert (values(named), named["policies"][1]["test"]["difference"]) == ({"old": 3, "new": 12}, 9)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [({"policies": [7]}, "7 is no policy"), ({"ties": "last"}, "--ties"), ({"seed": -1}, "--seed")],
)
def test_a_caller_in_python_gets_the_same_checks(keywords, message):
    with pytest.raises(InputError, match=message):
        comparison.compare("unread", **keywords)


@pytest.mark.operational
@pytest.mark.parametrize(
    ("name", "flags"),
    [("taxi-returns", "--cut day --returning"), ("manhattan-11", "--problem dispatch --max-wait 300")],
)
def test_greedy_earns_what_a_plain_simulator_found(compare, outside_data, name, flags):
    Path("test").symlink_to(outside_data / "logs" / name / "test")
    found = compare(f"test {flags} --policy greedy --results each.csv --json")
    ours, theirs = pl.read_csv("each.csv"), pl.read_csv(outside_data / "answers" / name / "totals.csv")
    assert ours["episode"].to_list() == theirs["episode"].to_list()
    assert ours["value"].to_list() == pytest.approx(theirs["greedy"].to_list(), abs=1e-4)
    assert not found["optimum"]["exact"] and all(ours["optimum"] > ours["value"])


def test_moves_are_priced_compared_and_written(compare):
    """The one car starts at the depot, ten minutes from the only place where anyone waits."""
    Path("city").mkdir()
    Path("city/resources.csv").write_text("resource,place\n=cab,depot\n")
    Path("city/travel.csv").write_text("origin,destination,duration\ndepot,bar,600\nbar,depot,600\n")
    Path("city/episodes.csv").write_text("episode,start,end\nnight,2025-03-01 22:00,2025-03-01 23:00\n")
    trips = "".join(f"night,2025-03-01 22:{minute},bar,bar,20,60\n" for minute in ("01", "20"))
    Path("city/arrivals.csv").write_text(f"episode,time,origin,destination,value,duration\n{trips}")
    flags = "city --problem dispatch --max-wait 60"
    assert "--empty-cost PER_HOUR" in compare(f"{flags} --moves", status=2)
    assert "Add --moves" in compare(f"{flags} --moves-file moves.parquet", status=2)

    found = compare(f"{flags} --moves --move-every 120 --empty-cost 12 --moves-file moves.parquet --json")
    assert values(found) == {"greedy": 0, "nearest": 0, "planned": 18}
    assert 18 <= found["optimum"]["value"] <= 40
    assert pl.read_parquet("moves.parquet").with_columns(pl.col("time").dt.strftime("%R")).to_dicts() == [
        {"policy": "planned", "episode": "night", "time": "22:02", "resource": "=cab"}
        | {"origin": "depot", "destination": "bar"}
    ]


def test_known_answer(compare, outside_data):
    Path("gmission").symlink_to(outside_data / "testsets" / "gmission-10x60")
    found = compare("gmission --policy greedy --json")
    assert (found["episodes"], found["optimum"]["value"]) == (1000, pytest.approx(6.4974, abs=1e-4))
    assert found["policies"][0]["ratio"] == pytest.approx(0.6966, abs=1e-3)


@pytest.mark.parametrize("flags", ["--policy chosen", "--policy chosen --against greedy"])
def test_the_log_can_be_judged_by_itself(compare, flags):
    assert values(compare(f"log {flags} --report report.html --json")) == {"chosen": 8}
    assert "chosen earns 8.00 an episode" in Path("report.html").read_text(encoding="utf-8")


def test_progress_leaves_the_json_alone(compare, monkeypatch):
    # With a budget of 5, greedy takes the 4; the optima are 3 + 2 and 4 + 1.
    monkeypatch.setenv("FORCE_COLOR", "1")
    Path("bids.csv").write_text(
        "episode,arrival,resource,value\n1,1,a,4\n1,2,a,3\n1,3,a,2\n2,1,a,4\n2,2,a,3\n2,3,a,1\n"
    )
    found = compare("bids.csv --problem adwords --capacity 5 --policy greedy --results each.csv --json")
    assert (found["optimum"], values(found)) == ({"value": 5, "exact": True}, {"greedy": 4.5})
    assert [row["ratio"] for row in csv.DictReader(Path("each.csv").read_text().splitlines())] == [
        "0.8",
        "1.0",
    ]


@pytest.mark.parametrize(
    ("flags", "plans"),
    [
        ("--policy greedy --policy balance", False),
        ("--policy greedy --policy secretary", True),
        ("--policy greedy --rho 0.5 --expert secretary", True),
    ],
)
def test_the_forecast_of_an_unfitted_rule_is_told_only_if_one_plans(compare, flags, plans):
    frames.edges(days=2).write_csv("days.csv")
    assert ("A rule that plans" in compare(f"days.csv --cut day {flags} --json")["told"]) is plans


@pytest.mark.parametrize(
    ("flags", "warning"),
    [
        ({"cut": "day"}, None),
        ({}, "these episodes have no clock"),
        ({"cut": "day", "time_zone": "Asia/Tokyo"}, "Add --time-zone UTC"),
        ({"cut": "day", "forecast": "exact"}, "replaced the forecast by the clock"),
    ],
)
def test_a_policy_that_cannot_read_its_clock_is_pointed_out(flags, warning):
    edges, roster = frames.edges(days=3), frames.roster()
    policy = matchwright.fit(edges, "threshold", resources=roster, cut="day")
    told = matchwright.compare(edges, policy, resources=roster, **flags).to_dict()["told"]
    assert warning in told if warning else told.endswith("from its training data and the clock.")


def test_dispatch_ignores_a_count_and_says_so():
    trips, flags = frames.log("dispatch", days=3)
    policy = matchwright.fit(trips, "worth", **flags)
    untold, told = (
        matchwright.compare(trips, policy, forecast=forecast, **flags).to_dict()
        for forecast in ("learned", 1)
    )
    assert values(told) == values(untold) and "ignore that count" in told["told"]


@pytest.mark.parametrize("form", ["--fit", "fitted", "folder", "loaded"])
def test_the_days_that_a_policy_learned_from_are_left_out_of_the_verdict(form, tmp_path):
    edges, flags = frames.edges(days=4), {"resources": frames.roster(), "cut": "day"}
    first_days = edges.filter(pl.col("time").dt.day() <= 4)
    fitted = matchwright.fit(first_days, "threshold", **flags)
    for _ in range(2):
        fitted.save(tmp_path)
    policy = {"--fit": "threshold", "fitted": fitted, "folder": tmp_path}.get(form)
    policy = policy or matchwright.load_policy(tmp_path)
    flags |= {"fit": first_days} if form == "--fit" else {}

    mixed = matchwright.compare(edges, [policy, "greedy"], **flags)
    later = matchwright.compare(edges, [policy, "greedy"], since="2025-03-05", **flags).to_dict()
    found = mixed.to_dict()
    assert "2 of the 4 episodes" in found.pop("caution") and found == later
    assert len(mixed.results()) == 8
    assert "No verdict: a policy has learned from every one" in repr(
        matchwright.compare(first_days, [policy, "greedy"], **flags)
    )
    assert matchwright.compare(edges, "greedy", **flags).to_dict()["episodes"] == 4

    asked = [
        matchwright.what_if(edges, policy, scale_capacity=2, **flags | days).to_dict()
        for days in ({}, {"since": "2025-03-05"})
    ]
    assert "2 of the 4 episodes" in asked[0].pop("caution") and asked[0] == asked[1]


def test_a_folder_with_no_record_of_its_days_is_pointed_out(compare, random_episodes):
    save_policy(fit_rule("threshold", Problem(), random_episodes(3)), Path("old"))
    assert "Nothing records what old learned from" in compare("log --policy old --json")["caution"]


def test_a_log_is_read_in_the_time_zone_that_a_saved_policy_learned():
    edges, flags = frames.edges(days=3), {"resources": frames.roster(), "cut": "day"}
    policy = matchwright.fit(edges, "threshold", time_zone="Asia/Tokyo", **flags)
    assert matchwright.compare(edges, policy, **flags).findings.scored.episodes.time_zone == "Asia/Tokyo"
