"""Everything that a report shows."""

from dataclasses import dataclass
from typing import Any

from matchwright.data.arrays import Episodes
from matchwright.evaluation.players import Mapper, in_turn
from matchwright.evaluation.plays import Plays
from matchwright.evaluation.report.activity import Activity, measure_activity
from matchwright.evaluation.report.behaviour import Behaviour, measure_behaviour
from matchwright.evaluation.report.daily import DailyRow, daily_rows
from matchwright.evaluation.settings import EvaluateSettings
from matchwright.evaluation.stress.results import Stress, run_stress_tests
from matchwright.evaluation.stress.safety import PriceOfSafety, measure_price_of_safety
from matchwright.evaluation.summary import Summary
from matchwright.evaluation.verdict import main_opponent
from matchwright.policies.settings import GuardSettings

Story = dict[str, Any]
"""What `matchwright.tuning.story` makes of a journal."""


@dataclass(frozen=True)
class Study:
    plays: Plays
    summary: Summary
    behaviour: Behaviour
    stress: Stress | None
    safety: PriceOfSafety | None
    activity: Activity | None
    daily: list[DailyRow]
    tuning: Story | None
    provenance: str  # where the episodes came from, and whether any policy has seen them

    @property
    def opponent(self) -> str | None:
        """Whom the verdict and the plots set against the selected policy."""
        score = main_opponent(self.summary)
        return score.name if score else None


def make_study(
    plays: Plays,
    summary: Summary,
    settings: EvaluateSettings,
    guard_settings: GuardSettings,
    train: Episodes | None,
    tuning: Story | None,
    provenance: str,
    mapper: Mapper = in_turn,
) -> Study:
    stress = run_stress_tests(plays, settings.stress_episodes, mapper)
    hardest = stress.hardest(summary.selected) if stress else None
    opponent = main_opponent(summary)
    rival = opponent.name if opponent else None
    return Study(
        plays=plays,
        summary=summary,
        behaviour=measure_behaviour(plays, summary.selected),
        stress=stress,
        safety=measure_price_of_safety(
            plays, summary.selected, settings.safety_rhos, guard_settings, train, hardest
        ),
        activity=measure_activity(plays, [name for name in (summary.selected, rival) if name]),
        daily=daily_rows(plays, summary.selected, rival),
        tuning=tuning if tuning and tuning["trials"] else None,
        provenance=provenance,
    )
