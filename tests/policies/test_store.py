import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from matchwright.data.arrays import SKIP, from_matrices
from matchwright.data.store import load_episodes
from matchwright.errors import InputError
from matchwright.policies.rollout import rollout
from matchwright.policies.store import read_policy, save_policy
from matchwright.problems import Problem

FIXTURE = Path(__file__).parents[1] / "fixtures" / "policy-v1"
STORED = ("guarded-price", "resolve")


def known(name):
    """Episodes, with the choices and overrides that the release which wrote the fixture made on them."""
    stored = json.loads((FIXTURE / "decisions.json").read_text())
    return from_matrices(np.array(stored["values"], float), stored["capacities"]), stored[name]


@pytest.fixture
def folder(tmp_path):
    return Path(shutil.copytree(FIXTURE / "guarded-price", tmp_path / "policy"))


def edit(folder, change):
    stored = json.loads((folder / "policy.json").read_text())
    change(stored)
    (folder / "policy.json").write_text(json.dumps(stored))


@pytest.mark.parametrize("name", STORED)
def test_version_1_policies_still_make_their_decisions(name):
    episodes, expected = known(name)
    outcome = rollout(read_policy(FIXTURE / name), episodes)
    assert outcome.choice.tolist() == expected["choice"]
    assert np.flatnonzero(outcome.overridden).tolist() == expected["overridden"]
    assert SKIP in expected["choice"] and len(set(expected["choice"])) == 5


@pytest.mark.parametrize("name", ["clock-price", "returning-inv-ff", "returning-prices"])
def test_version_2_policies_still_make_their_decisions(name):
    fixture = FIXTURE.with_name("policy-v2")
    expected = json.loads((fixture / "decisions.json").read_text())[name]
    assert (
        rollout(read_policy(fixture / name), load_episodes(fixture / "episodes")).choice.tolist() == expected
    )
    assert SKIP in expected and len(set(expected)) > 3


@pytest.mark.parametrize("name", ["paced-prices", "price", "worth"])
def test_version_3_policies_still_make_their_decisions(name):
    """Their day has values at 0.4 times those of training, and in matching half of the arrivals."""
    fixture = FIXTURE.with_name("policy-v3")
    policy, expected = read_policy(fixture / name), json.loads((fixture / "decisions.json").read_text())[name]
    day = load_episodes(fixture / policy.problem.kind)
    assert rollout(policy, day).choice.tolist() == expected
    added = ("slack_load", "full_load", "follows_level")
    earlier = replace(policy, settings={key: one for key, one in policy.settings.items() if key not in added})
    assert rollout(earlier, day).choice.tolist() != expected


def test_a_version_1_policy_opens_whole():
    policy = read_policy(FIXTURE / "guarded-price")
    assert (policy.name, policy.is_rule, policy.problem) == ("price", False, Problem())
    assert (policy.catalogue.resource_ids, policy.catalogue.forecast) == (("0", "1", "2", "3"), 12)
    assert {"prices", "embedding", "head.weight", "layers.0.weight"} <= policy.arrays.keys()
    guard = policy.guard
    assert (guard.rho, guard.slack, guard.unit_uses, guard.expert.name) == (0.7, 0.5, True, "paced-prices")
    assert guard.largest_rate.tolist() == [0.4, 0.6, 0.8, 1.0, 1.0]
    assert guard.expert.arrays["prices"].shape == (5,)


def test_a_price_network_and_a_rule_decide_without_torch():
    program = (
        "import sys; from matchwright import load_policy\n"
        "for path in sys.argv[1:]: load_policy(path).start({'0': 1, '3': 2}).decide({'0': 0.3, '3': 0.9})\n"
        "sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program, *(FIXTURE / name for name in STORED)], check=True)


def test_saving_what_was_read_gives_the_same_bytes(folder, tmp_path):
    (folder / "notes.txt").write_text("other files are ignored")
    save_policy(read_policy(folder), tmp_path / "copy")
    for name in ("policy.json", "arrays.safetensors"):
        assert (tmp_path / "copy" / name).read_bytes() == (folder / name).read_bytes()


def test_a_newer_version_is_refused(folder):
    edit(folder, lambda stored: stored.update(version=4, policy="anything"))
    with pytest.raises(InputError, match=r"format version 4.*Upgrade matchwright"):
        read_policy(folder)


def test_a_folder_without_a_policy_is_refused(tmp_path):
    for path in (tmp_path, tmp_path / "absent"):
        with pytest.raises(InputError, match="not a policy folder"):
            read_policy(path)


@pytest.mark.parametrize(
    "change",
    [
        lambda stored: stored["policy"]["guard"].update(rho=0.1),
        lambda stored: stored["policy"]["catalogue"]["resource_ids"].append("4"),
        lambda stored: stored.update(format="something else"),
        lambda stored: stored.update(version="one"),
        lambda stored: stored.pop("checksum"),
    ],
)
def test_an_edited_description_is_refused(folder, change):
    edit(folder, change)
    with pytest.raises(InputError, match="damaged"):
        read_policy(folder)


@pytest.mark.parametrize("name", ["policy.json", "arrays.safetensors"])
@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: b"[]",
        lambda content: content[: len(content) // 2],
        lambda content: content[:-5] + bytes([content[-5] ^ 0x80]) + content[-4:],
    ],
)
def test_a_damaged_file_is_refused(folder, name, damage):
    (folder / name).write_bytes(damage((folder / name).read_bytes()))
    with pytest.raises(InputError, match="damaged"):
        read_policy(folder)


def test_missing_arrays_are_refused(folder):
    (folder / "arrays.safetensors").unlink()
    with pytest.raises(InputError, match=r"damaged.*arrays\.safetensors"):
        read_policy(folder)


@pytest.mark.parametrize("name", ["head.bias", "layers.0.weight", "layers.1.bias", "embedding"])
def test_a_network_whose_weights_diverged_is_refused(folder, name):
    policy = read_policy(folder)
    diverged = replace(policy, arrays={**policy.arrays, name: policy.arrays[name] * np.nan})
    with pytest.raises(InputError, match="not a number"):
        rollout(diverged, known("guarded-price")[0])


def test_a_policy_moves_to_another_variant_only_where_its_promise_holds(folder):
    policy = read_policy(folder)
    disposing = policy.for_problem(Problem(free_disposal=True))
    assert disposing.guard.expert.problem.free_disposal
    with pytest.raises(InputError, match="promise would not hold"):
        disposing.for_problem(Problem())
    with pytest.raises(InputError, match="made for matching, not for adwords"):
        policy.for_problem(Problem("adwords"))
