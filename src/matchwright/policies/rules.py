"""Check and fit a rule, in any environment. Each environment lists its own in a `RuleBook`."""

from matchwright.data.arrays import Episodes
from matchwright.errors import InputError
from matchwright.policies.dispatch import rules as dispatch
from matchwright.policies.forecast import fit_forecast
from matchwright.policies.matching.rules import book as matching
from matchwright.policies.policy import Catalogue, Policy
from matchwright.policies.rollout import for_training
from matchwright.policies.rule_book import Rule, RuleBook
from matchwright.problems import Problem

_BOOKS = {"matching": matching.RULE_BOOK, "dispatch": dispatch.RULE_BOOK}
RULE_NAMES = tuple(dict.fromkeys(name for book in _BOOKS.values() for name in book.rules))


def _find(name: str, first: RuleBook) -> Rule:
    """Other books are searched too, so that a refusal can say what their rule needs."""
    return next((book for book in (first, *_BOOKS.values()) if name in book.rules), first).find(name)


def needs_fit(name: str) -> bool:
    """Whether a rule cannot play without training episodes."""
    return _find(name, matching.RULE_BOOK).fit is not None


def describe_rule(name: str, problem: Problem) -> str:
    """A rule in one sentence, for a reader who has not seen the docs."""
    rule = _BOOKS[problem.environment.name].rules.get(name)
    return "A rule of your own." if rule is None else rule.description


def suitable_rules(problem: Problem, train: Episodes | None) -> list[str]:
    """The rules that can play here. best-online is among them only where it is a true yardstick."""
    return _BOOKS[problem.environment.name].rivals(problem, train)


def check_rule(name: str, problem: Problem, episodes: Episodes | None = None) -> None:
    """Refuse a rule that cannot work here, and say what would."""
    book = _BOOKS[problem.environment.name]
    book.check(name, _find(name, book), problem, episodes)


def fit_rule(
    name: str, problem: Problem, train: Episodes | None, seed: int = 0, ties: str = "first"
) -> Policy:
    """A rule, ready to play.

    Args:
        name: A built-in rule's, or the import path of a user's.
        problem: The problem to play.
        train: The episodes to fit on. Only a rule with nothing to fit can do without.
        seed: For the samples that the fit draws.
        ties: Who gets equal scores: "first" on the roster, or one at "random".
    """
    check_rule(name, problem, train)
    book = _BOOKS[problem.environment.name]
    rule = book.find(name)
    policy = Policy(
        name, problem, catalogue=Catalogue.of(train), settings={"ties": ties}, forecast=fit_forecast(train)
    )
    if train is not None:
        return book.fit(rule, policy, train if rule.fit is None else for_training(train, problem), seed)
    if rule.fit is not None:
        raise InputError(
            f"rule: {name!r} has to be fitted. Give it other episodes to learn from with --fit DATA."
        )
    return policy
