from pathlib import Path

import pytest
from ruamel.yaml import YAML

from matchwright.errors import InputError
from matchwright.pipeline.matching.params import Params, default_params
from matchwright.pipeline.params import changed_text, load_params, new_text, parse_params, set_params
from matchwright.tuning.configs import flatten, without
from matchwright.tuning.migrations import REMOVED_SETTINGS
from tests.support.projects import DEFAULT_TEXT

CHECKOUT = Path(__file__).parents[2]
FIXTURE = CHECKOUT / "tests" / "fixtures" / "params-v1"


@pytest.fixture
def root(tmp_path):
    (tmp_path / "params.yaml").write_text(DEFAULT_TEXT + "# my own note\n")
    return tmp_path


def test_the_checkout_has_the_file_of_a_new_project():
    text = new_text(Params(), {})
    assert (CHECKOUT / "params.yaml").read_text() == text, "write new_text(Params(), {}) to params.yaml"
    assert parse_params(text) == parse_params(DEFAULT_TEXT) == Params()


@pytest.mark.parametrize(
    ("changes", "shown", "hidden"),
    [
        ({}, "arrivals:", "window:"),
        ({"data.tables": {"path": "log.csv", "wide": True, "sheet": None}}, "wide: true", "sheet:"),
        ({"problem": {"kind": "dispatch", "max_wait": 300}, "data.tables.path": "log"}, "fleet:", "rho:"),
    ],
)
def test_a_new_file_is_short_suits_the_project_and_loses_no_setting(changes, shown, hidden):
    text = new_text(Params(), changes)
    content = YAML(typ="safe").load(text)
    assert parse_params(text) == parse_params(changed_text(DEFAULT_TEXT, changes))
    assert (shown in text, hidden in text, set(content)) == (True, False, set(Params.model_fields))
    assert len([key for key in flatten(content) if not key.startswith("tune.space")]) <= 30
    more = changed_text(text, {"guard.slack": 1, "train.learner.batch": 64, "data.split.blocks": 2})
    assert [parse_params(more).guard.slack, parse_params(more).train.learner.batch] == [1, 64]
    assert "# Value by which an episode may fall short" in more


@pytest.mark.parametrize(
    ("changes", "draws_choices"),
    [
        ({"problem.kind": "dispatch", "problem.max_wait": 600, "problem.moves": True}, False),
        ({"problem": {"kind": "dispatch", "max_wait": 600, "moves": True}}, False),
        ({"problem.returning": True}, False),
        ({"problem.returning": True, "problem.must_accept": True}, True),
        ({"problem.returning": True, "train.policy.network": "inv-ff"}, True),
        ({"problem.returning": True, "train.learner.credit": "onward"}, True),
    ],
)
def test_only_settings_that_have_an_effect_are_searched(changes, draws_choices):
    space = parse_params(new_text(default_params(changes), changes)).tune.space
    assert ("entropy" in space["learner"], "policy" in space) == (draws_choices, draws_choices)


def test_a_search_space_that_the_file_leaves_out_is_changed_from_its_default():
    space = parse_params(changed_text("seed: 0\n", {"tune.space.optimizer.max_norm": [1, 2]})).tune.space
    assert (set(space), len(space["optimizer"])) == (set(Params().tune.space), 2)


def test_every_key_has_a_comment():
    assert [line for line in DEFAULT_TEXT.splitlines() if " # " not in line] == []


def test_every_section_that_affects_results_is_some_stages_dependency():
    stages = YAML(typ="safe").load(CHECKOUT / "dvc.yaml")["stages"].values()
    read = {key for stage in stages for key in stage["params"] if isinstance(key, str)}
    assert set(Params.model_fields) - read == {"version", "workers", "tracking"}


def test_a_file_of_version_1_opens_whole():
    stored, loaded = YAML(typ="safe").load(FIXTURE / "params.yaml"), load_params(FIXTURE).plain()

    stored["tune"] = without(stored["tune"], REMOVED_SETTINGS)

    def agrees(old, new):
        return all(agrees(old[key], new[key]) for key in old) if isinstance(old, dict) else old == new

    assert agrees(stored, loaded)
    assert set(stored) == set(loaded), "an older dvc.yaml would not notice a new section"


def test_setting_changes_one_line_and_keeps_the_comments(root):
    before = (root / "params.yaml").read_text().splitlines()
    assert set_params(root, ["tune.population=16"]).tune.population == 16
    after = (root / "params.yaml").read_text().splitlines()
    assert [new.split() for old, new in zip(before, after, strict=True) if old != new] == [
        [
            "population:",
            "16",
            "#",
            "The",
            "budget:",
            "the",
            "steps",
            "of",
            "this",
            "many",
            "whole",
            "trainings",
        ]
    ]


def test_values_are_read_as_dvc_reads_them(root):
    assignments = [
        "train.optimizer.lr=1e-3",
        "evaluate.unit=no",
        "data.tables.path=*.csv",
        "rivals.rules=[greedy]",
    ]
    set_params(root, assignments)
    params = load_params(root)
    assert (params.train.optimizer.lr, params.evaluate.unit) == (0.001, "no")
    assert (params.data.tables.path, params.rivals.rules) == ("*.csv", ["greedy"])


def test_the_search_space_can_grow_and_shrink(root):
    set_params(root, ["tune.space.optimizer.max_norm=[0.5, 1.0]", "tune.space.optimizer.lr=null"])
    assert load_params(root).tune.space["optimizer"] == {"max_norm": [0.5, 1.0]}


@pytest.mark.parametrize("text", [DEFAULT_TEXT, "seed: 0\n"], ids=["whole", "short"])
def test_taking_a_key_out_of_the_search_space_can_be_repeated(text):
    once = changed_text(text, {"tune.space.optimizer.lr": None, "tune.space.policy": None})
    assert parse_params(once).tune.space == {"learner": Params().tune.space["learner"]}
    assert parse_params(changed_text(once, {"tune.space.learner": None})).tune.space == {}
    for key in ("optimizer.lr", "optimizer.momentum", "policy", "policy.sharpness"):
        assert changed_text(once, {f"tune.space.{key}": None}) == once
    with pytest.raises(InputError, match=r"tune.space.optimizer.lrr: .* Did you mean 'lr'"):
        changed_text(once, {"tune.space.optimizer.lrr": None})


def test_a_key_that_an_older_file_lacks_has_its_default_and_can_be_set(tmp_path):
    (tmp_path / "params.yaml").write_text("seed: 3\nguard:\n  rho: 0.5\n")
    assert load_params(tmp_path).guard.in_training
    set_params(tmp_path, ["guard.in_training=false", "workers.count=1"])
    params = load_params(tmp_path)
    assert (params.seed, params.guard.rho, params.guard.in_training, params.workers.count) == (
        3,
        0.5,
        False,
        1,
    )
    assert "# Train with the guard" in (tmp_path / "params.yaml").read_text()


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("tune.populaton=4", r"tune\.populaton is not a key\. Did you mean 'population'"),
        ("tuen.population=4", r"tuen is not a key\. Did you mean 'tune'"),
        ("tune.population=many", r"tune\.population: 'many' will not do"),
        ("tune.population=0", r"tune\.population: 0 will not do.*greater than or equal to 1"),
        ("guard.rho=1.5", r"guard\.rho: 1\.5 will not do"),
        ("guard.rho=.nan", r"guard\.rho: nan"),
        ("guard=3", r"guard: 3 will not do\. It is a section"),
        ("seed=true", r"seed: True will not do"),
        ("seed.x=1", r"seed is a value and has no keys"),
        ("rivals.rules=3", r"^params\.yaml: rivals\.rules: 3 will not do[^\n]*$"),
        ("problem.kind=adword", r"'adword' is not a kind of problem\. Did you mean 'adwords'"),
        ("problem.part_pay=true", r"part-pay is a variant of adwords"),
        ("workers.dask=cluster", r"workers\.dask: 'cluster' is no cluster"),
        ("version=2", r"version 2 is from a newer Matchwright"),
        ("seed", r"sets nothing\. Write KEY=VALUE"),
    ],
)
def test_a_bad_assignment_is_named_and_changes_nothing(root, assignment, message):
    before = (root / "params.yaml").read_bytes()
    with pytest.raises(InputError, match=message):
        set_params(root, ["tune.generations=2", assignment])
    assert (root / "params.yaml").read_bytes() == before


@pytest.mark.parametrize(
    ("text", "message"),
    [("seed: 0\ntune: [1\n", "line 3"), ("seed: 0\nseed: 1\n", "line 2.*duplicate"), ("", "holds no keys")],
)
def test_broken_yaml_is_refused_with_its_line(text, message):
    with pytest.raises(InputError, match=message):
        parse_params(text)


_ALIASES = "a0: &a0 [0]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 10}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: " + "[" * 40 + "]" * 40, "nested more than 32 deep"),
        ("seed: " + "[" * 50_000 + "]" * 50_000, "nested more than 32 deep"),
        ("seed: &loop [*loop]", "nested more than 32 deep"),
        (_ALIASES, "more than 100,000 values"),
        ("# " + "x" * 200_000, "the limit is 200,000"),
    ],
    ids=["deep", "very deep", "endless", "aliases", "long"],
)
def test_params_past_a_limit_are_refused(tmp_path, text, message):
    (tmp_path / "params.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_params(tmp_path)


@pytest.mark.parametrize("assignment", ["seed=" + "[" * 1000 + "]" * 1000, "tune.space" + ".a" * 1000 + "=1"])
def test_an_assignment_that_is_nested_too_deep_is_refused(root, assignment):
    with pytest.raises(InputError, match="nested more than 32 deep"):
        set_params(root, [assignment])
