"""What the sampling step of a generation hands to the cost model's filter."""

from dataclasses import dataclass

from numpy.random import Generator

from matchwright.tuning.configs import Config
from matchwright.tuning.experience import Rows
from matchwright.tuning.leaves import Array
from matchwright.tuning.records import Picked, TrialEntry
from matchwright.tuning.sampling import Vacancy

Parents = list[TrialEntry | None]  # by slot; None starts afresh


@dataclass(frozen=True)
class Batch:
    """The unchecked candidates for one vacancy."""

    vacancy: Vacancy
    codes: Array
    rng: Generator  # goes on to draw more, if too few are valid
    model_seed: int | None  # None takes the first valid candidate, without the model


class Candidates:
    """One generation's candidates. It is no dataclass, since Prefect would search one for futures."""

    def __init__(self, generation: int, parents: Parents) -> None:
        self.generation, self.parents = generation, parents
        self.settled: dict[int, tuple[Config, Picked]] = {}  # the slots that need no new config
        self.batches: dict[int, Batch] = {}  # the others
        self.rejected: list[str] = []
        self.rows: Rows | None = None  # what the cost model may learn from
        self.trust: float | None = None
        self.steering = False

    def __repr__(self) -> str:
        count = sum(len(batch.codes) for batch in self.batches.values())
        return f"{count} candidates for {len(self.batches)} vacancies"
