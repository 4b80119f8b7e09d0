"""Bundles on Topaloglu's airline networks, and minimum delivery on the display ads.

Airlines: policies get a log of 2,000 episodes and never the probabilities. They are fitted on 1,700, one is
selected on the rest, and all play the same 10,000 fresh episodes. The network trains untuned. "Informed"
solves a programme for each flight from the true probabilities, and ± is the paired 95% interval.

Display ads have no capacities here. Each of the five smaller advertisers is promised an amount halfway
between what greedy gives it in the first episode and all that it could get there, at a penalty of twice the
mean value. Six episodes of 10,000 impressions train, one selects and three test. One advertiser takes most
impressions under any policy, so greedy's share is high too.
"""

import gzip
from dataclasses import replace

import numpy as np

from benchmarks.support import OUTSIDE, Task, detail, table, train_once
from matchwright.bounds import solve_optima
from matchwright.data.arrays import UNTOLD, Episodes, from_matrices, offsets, spans
from matchwright.evaluation.selection import Criteria, choose
from matchwright.policies.policy import Policy
from matchwright.policies.rollout import rollout
from matchwright.policies.rules import fit_rule
from matchwright.problems import Problem
from matchwright.problems.contracts import NO_LIMIT

# Mean revenues in Topaloglu, Operations Research 57(3), 2009: LP prices, his method and his upper bound.
PUBLISHED = {
    "rm_200_4_1.0_4.0": (19_367, 20_018, 20_439),
    "rm_200_4_1.6_8.0": (23_573, 28_381, 29_413),
    "rm_200_6_1.2_8.0": (28_662, 31_808, 32_566),
}
TRAINING_SECONDS = 10


class Airline:
    """One of the networks. Place 0 is the hub, and a trip between two others takes two flights."""

    def __init__(self, name: str) -> None:
        text = gzip.decompress((OUTSIDE / f"raw/topaloglu/{name}.txt.gz").read_bytes()).decode()
        lines = [line.split() for line in text.splitlines() if line.strip() and not line.startswith("#")]
        flight_count = int(lines[1][0])
        flights, (trip_count,) = lines[2 : 2 + flight_count], lines[2 + flight_count]
        trips = lines[3 + flight_count :][: int(trip_count)]
        self.flights, self.trips = (["-".join(line[:-1]) for line in part] for part in (flights, trips))
        self.seats, self.fares = (np.array([float(line[-1]) for line in part]) for part in (flights, trips))
        self.legs = [
            sorted(self.flights.index(leg) for leg in (f"{start}-0", f"0-{end}") if leg != "0-0")
            for start, end, *_ in trips
        ]
        self.chances = np.array(
            [line[6::6] for line in lines[-int(lines[0][0]) :]], float
        )  # [periods, trips]

    def draw(self, count: int, seed: int) -> Episodes:
        """Policies are told neither the probabilities nor the number of periods."""
        random, size = np.random.default_rng(seed), len(self.seats)
        trip = np.column_stack([random.choice(len(row), count, p=row / row.sum()) for row in self.chances])
        rows, edge_start = spans(offsets([len(legs) for legs in self.legs]), trip.ravel())
        option = np.repeat(trip.ravel(), np.diff(edge_start)).astype(np.int32)
        return Episodes(
            episode_ids=tuple(f"{seed}-{index}" for index in range(count)),
            forecast=np.full(count, UNTOLD),
            resource_start=np.arange(count + 1) * size,
            arrival_start=np.arange(count + 1) * len(self.chances),
            edge_start=edge_start,
            resource_ids=tuple(self.flights),
            resource=np.tile(np.arange(size, dtype=np.int32), count),
            capacity=np.tile(self.seats, count),
            edge_resource=np.concatenate(self.legs).astype(np.int32)[rows],
            value=self.fares[option],
            use=np.ones(len(rows)),
            option_ids=tuple(self.trips),
            option=option,
        )

    def informed_revenue(self, test: Episodes) -> np.ndarray:
        """A programme for each flight, from the true probabilities. It shares no code with the product."""
        from scipy.optimize import linprog

        takes = np.array([np.isin(np.arange(len(self.seats)), legs) for legs in self.legs], float)
        demand = np.column_stack((np.zeros(len(self.fares)), self.chances.sum(axis=0)))
        prices = -linprog(-self.fares, takes.T, self.seats, bounds=demand).ineqlin.marginals
        net = self.fares[:, None] - (takes @ prices)[:, None] + prices  # [trips, flights]
        values = np.zeros((len(self.chances) + 1, len(self.seats), int(self.seats.max()) + 1))
        for period in reversed(range(len(self.chances))):
            gains = (net[:, :, None] - np.diff(values[period + 1])).clip(min=0) * takes[:, :, None]
            values[period] = values[period + 1]
            values[period, :, 1:] += np.tensordot(self.chances[period], gains, 1)
        margins = np.diff(values, prepend=-1e9)
        left, revenue = np.tile(self.seats.astype(int), (len(test), 1)), np.zeros(len(test))
        for period, trip in enumerate(test.edge_choice[test.edge_start[:-1]].reshape(len(test), -1).T):
            cost = (margins[period + 1, np.arange(len(self.seats)), left] * takes[trip]).sum(axis=1)
            is_sold = self.fares[trip] >= cost
            left -= (takes[trip] * is_sold[:, None]).astype(int)
            revenue += self.fares[trip] * is_sold
        return revenue


def display_ads() -> Episodes:
    """Ten episodes with no capacities. The five smaller advertisers are promised more than greedy gives."""
    values = np.loadtxt(OUTSIDE / "raw/display-ads/pub1-sample.txt", delimiter=",").reshape(10, 10_000, -1)
    is_edge, wins = values[0] > 0, values[0].argmax(axis=1)[values[0].any(axis=1)]
    won = np.bincount(wins, minlength=values.shape[2])
    minimum = np.floor((won + is_edge.sum(axis=0)) / 2) * (won < won.max())
    return replace(
        from_matrices(np.where(values > 0, values, np.nan), NO_LIMIT),
        forecast=np.full(10, UNTOLD),
        minimum=np.tile(minimum, 10),
        penalty=np.full(10 * len(minimum), 2 * values[values > 0].mean()),
    )


def learn(problem: Problem, log: Episodes, held_out: int, rules: list[str]) -> tuple[dict[str, Policy], str]:
    """The rules and the network, and the name of the one that the last episodes of the log select."""
    train, validation = map(log.take, np.split(np.arange(len(log)), [len(log) - held_out]))
    task = Task(problem, train, validation, solve_optima(validation, problem).value)
    policies = {name: fit_rule(name, problem, train) for name in rules}
    trainer = task.trainer({})
    policies["network"] = train_once(trainer, trainer.steps_for(TRAINING_SECONDS))
    return policies, choose(policies, train, validation, task.optimum, Criteria()).name


def bundles() -> str:
    rules, rows = ["greedy", "resolve", "programmes"], []
    for name, published in PUBLISHED.items():
        airline = Airline(name)
        policies, selected = learn(Problem(bundles=True), airline.draw(2_000, 1), 300, rules)
        test = airline.draw(10_000, 2)
        earned = {name: rollout(policy, test).value for name, policy in policies.items()}
        informed = airline.informed_revenue(test)
        gap = (earned[selected] - informed) / informed.mean()
        means = [*(values.mean() for values in earned.values()), informed.mean(), *published]
        against = f"{gap.mean():+.2%} ± {1.96 * gap.std() / len(gap) ** 0.5:.2%}"
        rows.append([name, *(f"{mean:,.0f}" for mean in means), selected, against])
    others = ["informed", "his LP prices", "his method", "his bound", "selected", "against informed"]
    detail(table(["instance", *rules, "network", *others], rows))
    shown = [[row[column] for column in (0, 1, 3, 4, 7, 8)] for row in rows]
    return table(["Airline", "greedy", "programmes", "network", "Topaloglu", "His bound"], shown)


def minimums() -> str:
    problem, episodes = Problem(minimums=True), display_ads()
    rules = ["greedy", "lp-prices", "paced-prices", "resolve"]
    policies, selected = learn(problem, episodes.take(np.arange(7)), 1, rules)
    test, rows = episodes.take([7, 8, 9]), []
    optima = solve_optima(test, problem)
    assert test.minimum is not None and optima.exact.all()
    for name, policy in policies.items():
        outcome = rollout(policy, test)
        is_taken = test.edge_choice == np.repeat(outcome.choice, np.diff(test.edge_start))
        short = (test.minimum - np.bincount(test.edge_rows(), is_taken)).clip(min=0)
        rows.append(
            [
                f"{name} (selected)" if name == selected else name,
                f"{outcome.value.sum() / optima.value.sum():.4f}",
                str(np.count_nonzero(short)),
                f"{short.sum():,.0f} of {test.minimum.sum():,.0f}",
            ]
        )
    header = ["Display ads", "Ratio", f"Minimums missed, of {np.count_nonzero(test.minimum)}"]
    detail(table([*header, "Impressions short"], rows))
    return table(header, [row[:3] for row in rows if row[0] != "paced-prices"])


if __name__ == "__main__":
    print(bundles(), minimums(), sep="\n\n")
