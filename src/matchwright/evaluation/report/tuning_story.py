"""What the report takes from the story of a tuning run."""

from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Any

from matchwright.evaluation.brief import amount, counted
from matchwright.evaluation.report.study import Story
from matchwright.evaluation.summary import Summary
from matchwright.tuning.exploit import PERSISTENT


@dataclass(frozen=True)
class LayerFlow:
    """The absolute gradient of one layer, along the winner's line of descent."""

    layer: str
    mean: float
    largest: float


def series(rows: list[dict[str, Any]], key: str) -> tuple[list[float], list[float]]:
    """The steps at which a metric was reported, and its values."""
    reported = [row for row in rows if row.get(key) is not None]
    return [row["step"] for row in reported], [row[key] for row in reported]


def gradient_flow(story: Story) -> list[LayerFlow]:
    rows = story["evaluations"]
    keys = dict.fromkeys(key for row in rows for key in row if key.startswith("grad_mean/"))
    flows = []
    for layer in (key.removeprefix("grad_mean/") for key in keys):
        means, largest = series(rows, f"grad_mean/{layer}")[1], series(rows, f"grad_max/{layer}")[1]
        if means and largest:
            flows.append(LayerFlow(layer, fmean(means), max(largest)))
    return flows


def describe_tuning(story: Story, summary: Summary) -> dict[str, str]:
    """A short label and its answer, for each thing that a reader asks of tuning."""
    answers = {
        "Trials": _trials(story),
        "What mattered": _what_mattered(story),
        "Picked by the model": _picks(story),
        "Early scores": _early_scores(story),
        "Gain over the base": _gain_on_test(summary) or _gain_on_validation(story),
        "Why it stopped": _why_it_stopped(story),
    }
    return {label: answer for label, answer in answers.items() if answer}


def _trials(story: Story) -> str:
    trials, sizes = story["trials"], [one["size"] for one in story["generations"] if one["number"]]
    scouts = f"{counted(story['scouts'], 'short scout')}, then " if story["scouts"] else ""
    text = f"{counted(len(trials), 'trial')}: {scouts}{counted(len(sizes), 'generation')}"
    if sizes and sizes[0] != sizes[-1]:
        text += f" ({counted(sizes[0], 'network')} in the first, {sizes[-1]:,} in the last)"
    lost = sum(trial["ending"] in ("infeasible", "failed") for trial in trials)
    return f"{text}. Of the trials, {lost:,} diverged or failed." if lost else f"{text}."


def _what_mattered(story: Story) -> str:
    if not story["importance"]:
        return (
            "No setting told the scouts apart by more than chance."
            if story["scouts"] and story["picked_by_model"]
            else ""
        )
    shares = ", ".join(f"{key} ({share:.0%})" for key, share in story["importance"].items())
    return f"{shares}. These are shares of what told the scouts apart, early in training."


def _picks(story: Story) -> str:
    if not story["new_configs"]:
        return ""
    picked, new = story["picked_by_model"], story["new_configs"]
    text = f"The cost model picked {picked:,} of {counted(new, 'new config')}."
    if story["wins_over_random"] is not None:
        text += (
            f" Against scouts picked at random, its picks won {story['wins_over_random']:.0%} of "
            "the pairs. Chance is 50%."
        )
    return text


def _early_scores(story: Story) -> str:
    if story["persistence"] is None:
        return ""
    return (
        f"The first scouts' order had a correlation of {story['persistence']:.2f} with their order after "
        f"twice the training. Below {PERSISTENT}, tuning sends no more scouts, and drops networks later."
    )


def _gain_on_test(summary: Summary) -> str:
    gain = summary.tuning_gain
    if not gain:
        return ""
    test = gain.test
    if test.finding == "identical":
        return "None: on the test episodes the tuned network earns the same as the base config's."
    money = partial(amount, like=summary.optimum, signed=True)
    text = f"{money(test.difference, summary.unit)} an episode"
    if gain.base_value > 0:
        text += f" ({test.difference / gain.base_value:+.2%})"
    text += " on the test episodes, against a network that trained as long under the base config."
    if test.too_few or test.low is None or test.high is None:
        return f"{text} They are too few to tell that from chance."
    sureness = "could be chance" if test.finding == "unclear" else "is unlikely to be chance"
    return f"{text} The 95% interval is {money(test.low)} to {money(test.high)}, so it {sureness}."


def _gain_on_validation(story: Story) -> str:
    base = story["base"]
    if not base or not story["new_configs"]:
        return ""
    text = (
        f"{base['gain']:+.4f} in {story['objective']} after {base['step']:,} episodes. That is on the "
        "validation episodes which picked the best member, so it flatters tuning."
    )
    if not base["to_the_end"]:
        text += " The base config was replaced then. With tune.keep_base=true it is measured on the test."
    return text


def _why_it_stopped(story: Story) -> str:
    allowed = counted(story["generations_allowed"], "generation")
    if not story["stop_reason"]:
        return f"It ran all that params.yaml allows: {allowed}."
    return f"After {story['generations_run']:,} of {allowed}: {story['stop_reason'].rstrip('.')}."
