"""XGBoost's trees. Its import takes longer than all the fits of a run, so it waits until one is needed."""

from collections.abc import Mapping
from types import ModuleType
from typing import Any

import numpy as np

from matchwright.tuning.leaves import Array


def load_xgboost() -> ModuleType:
    import xgboost

    return xgboost


class Trees:
    """Boosted trees, fitted on one thread. `groups` gives sorted query ids to a ranking objective."""

    def __init__(
        self,
        features: Array,
        labels: Array,
        params: Mapping[str, Any],
        rounds: int,
        groups: Array | None = None,
    ) -> None:
        xgboost = load_xgboost()
        table = xgboost.DMatrix(features.astype(np.float32), labels.astype(np.float32), qid=groups, nthread=1)
        self._booster = xgboost.train({"nthread": 1, **params}, table, rounds)

    def margins(self, features: Array) -> Array:
        margins = self._booster.inplace_predict(features.astype(np.float32), predict_type="margin")
        return np.asarray(margins, float)
