"""The cost model, which predicts how a config will rank. It is three small XGBoost models.

The prior learns from earlier tunings which configs win in the end. The run's own model learns from its
scouts, and so knows this task, but only its first steps. Their sum picks scouts, and the prior loses its
weight when the scouts contradict it. The third learns from earlier tunings which mutants finish best.
"""

import math
import re
from collections.abc import Sequence
from functools import cached_property
from types import ModuleType
from typing import Any

import numpy as np

from matchwright.tuning.configs import Config, is_number
from matchwright.tuning.journal import ranks_of
from matchwright.tuning.memory import PastTuning
from matchwright.tuning.space import Array, Sampled, Space, is_rising

# A key has the first role whose pattern is found among the words of its last part.
_ROLES = {
    "": r"(lr|rate) (decay|share|factor|gamma)|(min|final|end) (lr|learning)|beta 2|b 2|steps|epochs",
    "dropout": r"dropout|drop|pdrop",
    "rate": r"lr|learning rate|learn rate|step size|stepsize|eta|^rate$",
    "momentum": r"momentum|mom|beta 1|b 1",
    "decay": r"decay|wd|wdecay|l 2|reg|regulari[sz]ation",
    "batch": r"batch|batchsize|minibatch|bs|bsz|envs",
    "clip": r"clip|clipping|grad norm|max norm",
    "noise": r"noise|jitter",
    "entropy": r"entropy|ent",
    "smoothing": r"smoothing",
    "epsilon": r"eps|adam epsilon",
    "width": r"width|hidden|nhid|units|channels|filters|features|dim|d model|layer size|rank|factors",
}
_PRIOR_WEIGHT = 2  # against the run's own model, which has seen only first steps
_KIN_WEIGHT = 8  # of a row from the same kind of task, against one from any other
_MOST_KIN_ROWS = 1024
_FEWEST_ROWS = 6
_PENALTY = 4.5  # for each term of a key's effect; Akaike's 2 would let chance name keys


def role_of(path: str) -> str:
    """What the dotted key `path` probably does, by its name. It is empty if the name says nothing."""
    words = " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", path.rpartition(".")[2])).lower()
    return next((role for role, pattern in _ROLES.items() if re.search(rf"\b({pattern})\b", words)), "")


def load_xgboost() -> ModuleType:
    """Its import takes longer than all the fits of a run, so it waits until one is needed."""
    import xgboost

    return xgboost


def _fit(features: Array, labels: Array, rounds: int, weights: Array | None = None, **params: Any) -> Any:
    xgboost = load_xgboost()
    table = xgboost.DMatrix(features, labels, weight=weights, nthread=1)
    shared = {"nthread": 1, "max_depth": 2, "max_bin": 32, "base_score": float(labels.mean())}
    return xgboost.train(shared | params, table, rounds)


def _predict(prior: Any, positions: Array) -> Array:
    """What a model of earlier tunings expects of this run, which is of their kin."""
    return np.asarray(prior.inplace_predict(np.column_stack([positions, np.ones(len(positions))])), float)


def rank_correlation(first: Sequence[float], second: Sequence[float]) -> float:
    """Spearman's, of two sequences. It is 0 where either is constant."""
    ranks = np.array([ranks_of(first), ranks_of(second)])
    return float(np.corrcoef(ranks)[0, 1]) if ranks.size and np.ptp(ranks, axis=1).all() else 0.0


def importance(space: Space, configs: Sequence[Config], merits: Sequence[float]) -> dict[str, float]:
    """Each key's share of what explains the ranks of the `merits` of these `configs`, the largest first.

    Keys join a quadratic regression one by one, while they lower its corrected information criterion. Trees
    would credit idle keys, whose values the best scouts hand on to their mutants.
    """
    if len(merits) < 2 * _FEWEST_ROWS or len(set(merits)) < 2:
        return {}
    ranks, count = np.array(ranks_of(merits)), len(merits)
    columns, terms = space.positions(space.encode(configs, nearest=True)), {}
    for (key, leaf), one in zip(space.leaves.items(), columns, strict=True):
        if isinstance(leaf, Sampled):  # whose scale is unknown
            one[~np.isnan(one)] = ranks_of(one[~np.isnan(one)])
        terms[key] = np.nan_to_num(np.column_stack([one, one**2, np.isnan(one)]))

    def judged(keys: Sequence[str]) -> tuple[float, float]:
        """The criterion, and the share that the `keys` leave unexplained."""
        table = np.column_stack([np.ones(count), *(terms[key] for key in keys)])
        weights, _, used, _ = np.linalg.lstsq(table, ranks, rcond=None)
        left = float(np.var(ranks - table @ weights) / ranks.var())
        return math.log(left + 1e-3) + _PENALTY * int(used) / max(1, count - int(used) - 1), left

    shares: dict[str, float] = {}
    best, unexplained = judged([])
    while rest := [(*judged([*shares, key]), key) for key in terms if key not in shares]:
        criterion, left, key = min(rest)
        if criterion >= best:
            break
        shares[key], best, unexplained = round(unexplained - left, 2), criterion, left
    return {key: share for key, share in sorted(shares.items(), key=lambda pair: -pair[1]) if share >= 0.05}


class CostModel:
    """Gives each candidate a merit. More is better.

    Args:
        space: Of this run.
        past: Earlier tunings, oldest first.
    """

    def __init__(self, space: Space, past: Sequence[PastTuning]) -> None:
        self._space, self._past = space, past
        self._roles = {path: role_of(path) for path in space.leaves}
        self._own: Any = None
        self.trust: float | None = None  # the prior's weight, if there is a prior

    def learn(self, configs: Sequence[Config], merits: Sequence[float], refit: bool) -> None:
        """Weigh the prior against this run's scouts. With `refit`, fit its own model to them too."""
        codes = self._space.encode(configs, nearest=True)
        if self._prior is not None:
            expected = _predict(self._prior, self._positions(codes)).tolist() if configs else []
            agreement = rank_correlation(expected, merits)
            # How much likelier a correlation of 0.4 is than one of -0.4, from odds of seven to one.
            self.trust = max(0.0, math.tanh(1 + 0.4 * len(configs) * agreement))
        self._own = self._fit_own(self._positions(codes), merits) if refit else None

    @property
    def can_pick(self) -> bool:
        return self._own is not None or bool(self.trust)

    def merits(self, codes: Array) -> Array:
        """For each row of `codes`."""
        merits = np.zeros(len(codes))
        if self.trust is not None:
            merits += _PRIOR_WEIGHT * self.trust * _predict(self._prior, self._positions(codes))
        if self._own is not None:
            merits += self._own.inplace_predict(self._positions(codes))
        return merits

    @property
    def can_finish(self) -> bool:
        return self._finish is not None

    def finishing_merits(self, codes: Array) -> Array:
        """For the `codes` of one config's mutants. What counts is how each value ranks among them."""
        columns = np.nan_to_num(self._positions(codes)).T.tolist()
        return _predict(self._finish, np.column_stack(list(map(ranks_of, columns))))

    def ranks(self, configs: Sequence[Config]) -> list[float]:
        """Of these `configs` among themselves, from 0 (worst) to 1 (best)."""
        return ranks_of(self.merits(self._space.encode(configs, nearest=True)).tolist())

    @staticmethod
    def _fit_own(features: Array, merits: Sequence[float]) -> Any:
        if len(merits) < _FEWEST_ROWS or len(set(merits)) < 2:
            return None
        # Squared, here and in the priors, since the order at the top matters most.
        labels = np.square(ranks_of(merits))
        return _fit(features, labels, 25, eta=0.2, min_child_weight=2, colsample_bynode=0.7)

    def _positions(self, codes: Array) -> Array:
        return np.column_stack(self._space.positions(codes))

    @cached_property
    def _prior(self) -> Any:
        return self._fit_past([tuning for tuning in self._past if not tuning.is_finish])

    @cached_property
    def _finish(self) -> Any:
        return self._fit_past([tuning for tuning in self._past if tuning.is_finish])

    def _fit_past(self, tunings: Sequence[PastTuning]) -> Any:
        """Its inputs are each key's position in its range, and whether the row is of kin.

        The values themselves carry over badly: a good rate for SGD is a hundred times one for Adam.
        """
        tables, labels, kin_rows = [], [], 0
        for tuning in reversed(tunings):
            if len(tuning.ranks) < 2 or (tuning.is_kin and kin_rows >= _MOST_KIN_ROWS):
                continue
            table = self._in_our_keys(tuning)
            if not np.isnan(table).all():
                tables.append(np.column_stack([table, np.full(len(table), float(tuning.is_kin))]))
                labels += tuning.ranks
                kin_rows += len(table) * tuning.is_kin
        if len(labels) < _FEWEST_ROWS:
            return None
        features = np.vstack(tables)
        weights = np.where(features[:, -1], _KIN_WEIGHT, 1.0)
        smooth = {"eta": 0.12, "min_child_weight": 4 * _KIN_WEIGHT, "colsample_bynode": 0.5, "max_bin": 16}
        return _fit(features, np.square(labels), 50, weights, max_depth=3 if kin_rows else 2, **smooth)

    def _in_our_keys(self, tuning: PastTuning) -> Array:
        """Each of our keys takes the positions of the key with its name or, failing that, with its role."""
        configs, columns = tuning.configs, []
        their_keys = sorted({key for config in configs for key in config}, key=lambda key: (-len(key), key))
        by_role = {role_of(key): key for key in their_keys} | {"": ""}
        for path, leaf in self._space.leaves.items():
            if tuning.is_kin and path in their_keys:
                codes = [leaf.encode(one[path], nearest=True) if path in one else math.nan for one in configs]
                columns.append(leaf.positions(np.array(codes, float)))
                continue
            columns.append(leaf.positions(np.full(len(configs), math.nan)))
            if is_rising(leaf):
                # Their range is not known, but their values spread over it.
                values = [config.get(by_role.get(self._roles[path], "")) for config in configs]
                columns[-1][list(map(is_number, values))] = ranks_of(filter(is_number, values))
        return np.column_stack(columns)
