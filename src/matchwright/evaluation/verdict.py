"""A backtest's findings in plain words, and as the closing table of a run or a comparison."""

from functools import partial

from matchwright.evaluation.brief import Brief, TextTable, amount, counted, p_value, percent
from matchwright.evaluation.statistics import FEWEST_EPISODES, LEVEL, PairedTest
from matchwright.evaluation.summary import Score, Summary, WalkRecord
from matchwright.layout import NETWORK
from matchwright.plugins import is_import_path


def reach_verdict(summary: Summary) -> Brief:
    """The verdict on the selected policy, with every policy's row, as terminal, report and MLflow show it."""
    own = summary.score(summary.selected)
    (headline, points), tone = withheld(summary.no_verdict), "doubt"
    if not summary.no_verdict:
        headline, tone, points = _judged(summary, own)
    points |= {
        "What they knew": summary.told,
        "How it was tested": _walked(summary, summary.walk) if summary.walk else "",
        "Guarantee": _guarantee(summary, own),
        "Take care": f"{summary.caution} {_refusals(summary)}".strip(),
    }
    scope = f"{counted(summary.episodes, 'episode')} of {summary.problem}, "
    scope += counted(summary.arrivals, "arrival")
    if summary.empty_episodes:
        scope += f"; {summary.empty_episodes:,} with an optimum of 0, counted as ratio 1"
    return Brief(scope, headline, points, [_score_table(summary)], tone=tone)


def _judged(summary: Summary, own: Score) -> tuple[str, str, dict[str, str]]:
    """The headline, its tone, and the points that back it."""
    opponent, mean = main_opponent(summary), _money(summary, own.value.mean)
    test = summary.test(own.name, opponent.name) if opponent else None
    headline, tone, points = f"{own.name} earns {mean} an episode.", "doubt", {}
    if opponent and test:
        headline, tone = _headline(summary, own, opponent, test)
        points["How much"] = (
            f"On average {own.name} earns {mean} an episode: {_gap(summary, opponent, test)}."
        )
        points["How sure"] = _how_sure(summary, own, test)
    for other in summary.scores:
        is_shown = other is not opponent and (other.role == "log" or other.name == summary.rival)
        if is_shown and (second_test := summary.test(own.name, other.name)):
            label = "Against your log" if other.role == "log" else "Against the next rule"
            gap, sureness = _gap(summary, other, second_test), _how_sure(summary, own, second_test)
            points[label] = f"{own.name} earns {gap}. {sureness}"
            if other.role == "log" and second_test.finding == "worse":
                headline, tone = _headline(summary, own, other, second_test)
    points["Service"] = " ".join(_service(one) for one in (own, opponent) if one and one.served is not None)
    points["Recommended"] = _recommendation(summary, own, opponent, test)
    points["Headroom"] = _headroom(summary, own)
    return headline, tone, points


def withheld(no_verdict: str) -> tuple[str, dict[str, str]]:
    """The headline and the advice, where the episodes allow no verdict."""
    reason, _, advice = no_verdict.partition(". ")
    return f"No verdict: {reason}.", {"What to do": advice}


def main_opponent(summary: Summary) -> Score | None:
    """The rival; but when a rule was selected, what matters is whether learning would have done better."""
    learned = summary.best("learned")
    rival = summary.score(summary.rival) if summary.rival else None
    if rival and rival.name == summary.incumbent:
        return rival
    if learned and summary.score(summary.selected).role == "rule" and (not rival or rival.role == "rule"):
        return learned
    return rival


def _money(summary: Summary, number: float, *, signed: bool = False) -> str:
    return amount(number, summary.unit, like=summary.optimum, signed=signed)


def _other_rules(summary: Summary) -> list[Score]:
    rules = [score for score in summary.scores if score.role == "rule" and not score.is_mix]
    return [score for score in rules if score.name != summary.selected]


def _described(summary: Summary, score: Score) -> str:
    if score.role == "log":
        return "the decisions in your log"
    if score.name == summary.incumbent:
        return f"the incumbent, {score.name}"
    rules = _other_rules(summary)
    if len(rules) > 1 and score is rules[0]:
        other = " other" if summary.score(summary.selected).role == "rule" else ""
        return f"{score.name}, the best of {len(rules)}{other} rules"
    return score.name


def _headline(summary: Summary, own: Score, opponent: Score, test: PairedTest) -> tuple[str, str]:
    """It is always about `own`, which a project has exported, and crowns no other policy. Then its tone."""
    subject = "The network" if own.name == NETWORK else own.name
    other = "the decisions in your log" if opponent.role == "log" else opponent.name
    roles = (own.role, opponent.role)
    if test.finding == "too few":
        return f"Too few {summary.observation}s to tell whether {own.name} beats {other}.", "doubt"
    if test.finding == "identical":
        return f"No difference: {own.name} and {other} earn the same in every {summary.observation}.", "doubt"
    if test.finding == "unclear":
        if roles == ("rule", "learned"):
            return f"A simple rule is enough so far: {other} does not clearly beat {own.name}.", "rule"
        if roles == ("learned", "rule"):
            return f"{subject} is level with the rule {other}: neither clearly earns more.", "doubt"
        return f"No clear winner between {own.name} and {other}.", "doubt"

    lower = min(own.value.mean, opponent.value.mean)
    share = percent(abs(test.difference) / lower) if lower > 0 else ""
    if test.finding == "worse":
        if opponent.role == "log":
            return f"Do not switch: the decisions in your log beat {own.name}.", "doubt"
        if own.guard and not opponent.guard:
            return f"With its guarantee, {own.name} loses to {other}, which has none.", "rule"
        more = f", which earns {share} more" if share else ""
        if roles == ("learned", "rule"):
            return f"{subject} loses to the rule {other}{more}.", "rule"
        return f"{subject} loses to {other}{more}.", "doubt"

    margin = f" by {share}" if share else ""
    if own.role == "log":
        return f"Do not switch: the decisions in your log beat {other}.", "doubt"
    if roles == ("rule", "learned"):
        return f"A simple rule wins: {own.name} beats {other}{margin}.", "rule"
    rules = _other_rules(summary)
    if opponent.name == summary.incumbent:
        other = f"the incumbent, {other}{',' if margin else ''}"
    elif len(rules) > 1 and opponent is rules[0]:
        best = "next best" if own.role == "rule" else "best"
        other = f"the {best} rule, {other}{',' if margin else ''}"
    return f"{subject} beats {other}{margin}.", "win"


def _gap(summary: Summary, other: Score, test: PairedTest) -> str:
    if not test.difference:
        return f"the same as {_described(summary, other)}"
    share = f" ({percent(abs(test.difference) / other.value.mean)})" if other.value.mean > 0 else ""
    side = "more" if test.difference > 0 else "less"
    return f"{_money(summary, abs(test.difference))}{share} {side} than {_described(summary, other)}"


def _how_sure(summary: Summary, own: Score, test: PairedTest) -> str:
    tested = counted(test.episodes, summary.observation)
    record = f"{own.name} won {test.wins:,} and lost {test.losses:,} of {tested}"
    if summary.days:
        record += ", since the parts of a day count once"
    if test.too_few or test.low is None or test.high is None:
        return (
            f"Too few to tell: {record}, and a test needs at least {FEWEST_EPISODES}. "
            f"Test on more {summary.observation}s."
        )
    if test.finding == "identical":
        return f"All {tested} are ties (p = 1)."
    low = amount(test.low, like=summary.optimum, signed=True)
    high = _money(summary, test.high, signed=True)
    sureness = "It could be chance" if test.finding == "unclear" else "Unlikely to be chance"
    if test.finding == "unclear" and test.p < LEVEL:
        sureness = "The episodes lean one way, but the mean could lie either way"
    return f"{sureness}: {record} ({p_value(test.p)}). The 95% interval of the difference is {low} to {high}."


def _service(score: Score) -> str:
    wait = "" if score.wait is None else f", after a mean wait of {score.wait:,.0f} s"
    return f"{score.name} serves {percent(score.served or 0)} of arrivals{wait}."


def _walked(summary: Summary, walk: WalkRecord) -> str:
    text = (
        f"Walking forward in {counted(len(walk.block_sizes), 'block')}: "
        "each was played by policies fitted and chosen on earlier episodes alone."
    )
    mix = next((score for score in summary.scores if score.is_mix), None)
    if mix:
        earned = _money(summary, mix.value.mean)
        text += (
            f" Using whichever led by then ({', '.join(walk.choices)}) earned {earned} an episode, "
            f"and is listed as {mix.name}."
        )
    return (
        f"{text} Then {walk.exported} was refitted on all {counted(walk.refitted_on, 'episode')} and "
        "exported. Its figures are those of its earlier fits."
    )


def _recommendation(summary: Summary, own: Score, opponent: Score | None, test: PairedTest | None) -> str:
    """Said only where a rule clearly beats the network, and no guarantee is what the network pays for."""
    if not opponent or not test or {own.role, opponent.role} != {"rule", "learned"}:
        return ""
    rule, network = (own, opponent) if own.role == "rule" else (opponent, own)
    if test.finding != ("better" if rule is own else "worse") or (network.guard and not rule.guard):
        return ""
    if rule is own or rule.name == summary.exported:
        return f"Use the rule {summary.exported}. It earns more, and needs no training."
    return f"Use the rule {rule.name}. In a project, -S select.policy={rule.name} exports it."


def _headroom(summary: Summary, own: Score) -> str:
    at_most = "" if summary.exact else "at most "
    left = summary.optimum - own.value.mean
    if left <= 1e-9 * abs(summary.optimum):
        return f"None: even knowing every arrival in advance would earn no more than {own.name}."
    more = f"Knowing every arrival in advance would earn {at_most}{_money(summary, left)} more an episode"
    if summary.gap_scale:
        return f"{more}. Penalties leave some optima at or below 0, so no ratio is given."
    text = (
        f"{more}; {own.name} reaches {percent(own.ratio.mean)} of "
        f"{'that optimum' if summary.exact else 'an upper bound on that optimum'}."
    )
    yardstick = summary.best("yardstick")
    if not yardstick or yardstick is own:
        return text
    gap = yardstick.value.mean - own.value.mean
    earns = f"{_money(summary, gap)} more" if gap > 0 else "no more"
    return f"{text} The best play without foresight, worked out from the training data, earns {earns}."


def _guarantee(summary: Summary, own: Score) -> str:
    if not (guard := own.guard):
        return ""
    slack = f", less {_money(summary, guard.slack)}" if guard.slack else ""
    record = f"failed in {guard.breaches:,} of" if guard.breaches else "held in all"
    text = (
        f"In every episode {own.name} is to earn at least {guard.rho * 100:g}% of what {guard.expert} "
        f"earns{slack}. That {record} {counted(summary.episodes, 'episode')}, and the guard stepped in at "
        f"{percent(guard.overridden)} of arrivals."
    )
    if guard.outside:
        text += f" Outside the promise: {counted(guard.outside, 'arrival')} beyond the assumed maxima."
    return text


def _refusals(summary: Summary) -> str:
    """Some rules propose a full resource by design; from a log or a user's own rule it is a warning sign."""
    refusals = [
        f"{counted(score.refused, 'choice')} {'in your log' if score.role == 'log' else f'of {score.name}'}"
        for score in summary.scores
        if score.refused and (score.role == "log" or is_import_path(score.name))
    ]
    if not refusals:
        return ""
    return (
        f"{', '.join(refusals)} had no edge or no capacity left, and earned nothing here. "
        "If such matches are really possible, the edges or capacities are wrong."
    )


def _score_table(summary: Summary) -> TextTable:
    measure = "ratio" if summary.exact else "ratio to bound"
    if summary.gap_scale:
        measure = "below optimum" if summary.exact else "below bound"
    rows = [_cells(summary, score, measure) for score in summary.shown_scores]
    optimum = "hindsight optimum" if summary.exact else "optimum (upper bound)"
    marked = [row for row, score in enumerate(summary.shown_scores) if score.name == summary.selected]
    return TextTable.of([*rows, {"policy": optimum, "value": amount(summary.optimum)}], marked)


def _cells(summary: Summary, score: Score, measure: str) -> dict[str, str]:
    money, ratio = partial(amount, like=summary.optimum), score.ratio
    note = {"yardstick": " (yardstick)", "log": " (your log)"}.get(score.role, "")
    if score.name == summary.incumbent:
        note = " (incumbent)"
    if score.guard:
        note += f" (rho {score.guard.rho:g})"
    margin = (ratio.high or 0) - ratio.mean
    mean, spread, worst = f"{ratio.mean:.4f}", f"{margin:.4f}", f"{score.worst_ratio:.3f}"
    if summary.gap_scale:
        mean, spread, worst = (money(summary.gap(one)) for one in (ratio.mean, 1 - margin, score.worst_ratio))
    cells = {"policy": score.name + note, "value": money(score.value.mean), measure: mean}
    cells |= {"±": "" if ratio.high is None else spread, "worst": worst}
    cells |= service_cells(score.served, score.wait)
    if test := summary.test(score.name, summary.rival):
        cells[f"against {summary.rival}"] = f"{money(test.difference, signed=True)} {summary.finding(test)}"
    return cells


def service_cells(served: float | None, wait: float | None) -> dict[str, str]:
    """By heading, those of the two figures that there are."""
    cells = {} if served is None else {"served": percent(served)}
    return cells if wait is None else cells | {"wait": f"{wait:,.0f} s"}
