import pytest

from matchwright.data.arrays import from_matrices
from matchwright.errors import InputError
from matchwright.policies.guard import check_guard
from matchwright.policies.rules import check_rule
from matchwright.problems import Problem
from tests.support.timed import RETURNING

DISPATCH = Problem("dispatch", max_wait=300)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"kind": "dispach"}, "dispatch"),
        ({"kind": "dispatch"}, "--max-wait SECONDS"),
        ({"kind": "dispatch", "max_wait": -1}, "-1 is no wait"),
        ({"max_wait": 60}, "variant of dispatch"),
        ({"kind": "adwords", "returning": True}, "variant of matching"),
        ({"pooled": True, "returning": True}, "exclude each other"),
    ],
)
def test_flags_that_make_no_problem_are_refused(flags, message):
    with pytest.raises(InputError, match=message):
        Problem(**flags)


@pytest.mark.parametrize(("problem", "message"), [(RETURNING, "a duration"), (DISPATCH, "a time")])
def test_episodes_without_a_mechanics_column_are_refused(problem, message):
    with pytest.raises(InputError, match=message):
        problem.check(from_matrices([[[1.0]]]))


@pytest.mark.parametrize("problem", [RETURNING, DISPATCH])
def test_the_guard_is_refused_where_its_promise_has_no_proof(problem):
    with pytest.raises(InputError, match="no promise can be proved"):
        check_guard(problem)


def test_a_rule_is_refused_by_the_trait_that_it_needs():
    with pytest.raises(InputError, match=r"needs capacity that only falls.*would work.*returning-prices"):
        check_rule("paced-prices", RETURNING)


def test_a_problem_without_mechanics_is_stored_as_version_1_stored_it():
    assert Problem().as_json() == {
        "kind": "matching",
        "free_disposal": False,
        "part_pay": False,
        "pooled": False,
    }
    assert Problem(**DISPATCH.as_json()) == DISPATCH
