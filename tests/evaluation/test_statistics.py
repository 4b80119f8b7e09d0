import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from matchwright.bounds.optima import ratios
from matchwright.evaluation.brief import amount
from matchwright.evaluation.statistics import Estimate, estimate, jaccard, paired_test


def test_the_interval_is_students():
    # Mean 3, standard error sqrt(2.5 / 5), and t(4 degrees, 97.5%) = 2.7764 from a table.
    found = estimate([1, 2, 3, 4, 5])
    assert found.mean == 3
    assert (found.low, found.high) == pytest.approx((1.0368, 4.9632), abs=1e-4)


def test_a_single_episode_has_no_interval_and_no_finding():
    assert estimate([4.0]) == Estimate(4.0, None, None)
    test = paired_test([4.0], [1.0])
    assert (test.difference, test.low, test.high, test.p, test.finding) == (3, None, None, 1, "too few")


def test_an_optimum_of_zero_gives_ratio_one():
    assert ratios(np.array([0.0, 1.0, 0.0]), np.array([0.0, 4.0, 2.0])).tolist() == [1, 0.25, 0]


def test_identical_results_have_p_one():
    test = paired_test(range(10), range(10))
    assert (test.difference, test.low, test.high, test.p, test.ties) == (0, 0, 0, 1, 10)
    assert test.finding == "identical"


def test_rounding_is_no_win():
    assert paired_test([0.1 + 0.2] * 20, [0.3] * 20).finding == "identical"


@pytest.mark.parametrize(("count", "p", "finding"), [(5, 2 / 32, "too few"), (6, 2 / 64, "better")])
def test_six_straight_wins_are_the_fewest_that_tell(count, p, finding):
    test = paired_test(np.arange(1, count + 1), np.zeros(count))
    assert (test.p, test.finding) == (p, finding)


def test_a_case_ranked_by_hand():
    # The one loss has rank 2 of 7. Rank sums up to 2 come from {}, {1} and {2}: 3 of 128 sign patterns.
    test = paired_test([1, 0, 3, 4, 5, 6, 7, 9], [0, 2, 0, 0, 0, 0, 0, 9])
    assert (test.difference, test.p, test.wins, test.losses, test.ties) == (3, 6 / 128, 6, 1, 1)
    assert test.finding == "better"
    assert paired_test([0, 2, 0, 0, 0, 0, 0, 9], [1, 0, 3, 4, 5, 6, 7, 9]).finding == "worse"


def test_many_small_wins_do_not_hide_one_large_loss():
    test = paired_test([1] * 30 + [-100], [0] * 31)
    assert test.p < 0.001
    assert test.finding == "unclear"


@settings(max_examples=40)
@given(st.lists(st.integers(-3, 3).filter(bool), min_size=1, max_size=8))
def test_p_counts_sign_patterns_under_ties(differences):
    sizes = [abs(gap) for gap in differences]
    ranks = np.array([sum(s < size for s in sizes) + (sizes.count(size) + 1) / 2 for size in sizes])
    seen = abs(ranks @ np.sign(differences))
    patterns = np.array(list(itertools.product((-1, 1), repeat=len(ranks))))
    assert paired_test(differences, [0] * len(sizes)).p == pytest.approx(
        np.mean(abs(patterns @ ranks) >= seen)
    )


def test_large_samples_agree_with_scipy():
    from scipy.stats import wilcoxon

    differences = np.random.default_rng(0).integers(-9, 11, 900)
    expected = wilcoxon(differences, method="asymptotic", correction=False).pvalue
    assert paired_test(differences, np.zeros(900)).p == pytest.approx(expected)


@pytest.mark.parametrize(("a", "b"), [([1, 2], [1]), ([], []), ([math.nan], [1])])
def test_unpaired_or_missing_results_are_refused(a, b):
    with pytest.raises(ValueError, match="paired test"):
        paired_test(a, b)


def test_jaccard_ignores_joint_skips():
    # Both match the first arrival alike; three more matches are made by one of them only.
    assert jaccard(np.array([0, 1, -1, -1, -1, 2]), np.array([0, 2, -1, -1, -1, -1])) == 1 / 4
    assert jaccard(np.array([-1, -1]), np.array([-1, -1])) == 1


@pytest.mark.parametrize(
    ("number", "like", "text"),
    [(6.49741, None, "6.497"), (9330392.9, None, "9,330,393"), (0.00002, 6.5, "0.00002"), (0, None, "0")],
)
def test_amounts_keep_what_matters(number, like, text):
    assert amount(number, like=like) == text
