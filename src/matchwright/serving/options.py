"""The adapter for arrivals that list their options: bundles."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from matchwright.data.arrays import Episodes
from matchwright.errors import InputError, suggest
from matchwright.policies.live import LiveRollout, Snapshot
from matchwright.policies.matching.live import LiveMatching
from matchwright.policies.matching.live_player import EdgeArrival, as_extras
from matchwright.policies.policy import Policy
from matchwright.problems import Trait
from matchwright.serving.adapter import ReadArrival, feature_names, with_needed
from matchwright.serving.edges import EdgeAdapter
from matchwright.serving.fields import as_name, shown
from matchwright.serving.requests import BundleArrival
from matchwright.serving.spec import EpisodeSpec

_MOST_ROWS = 2048
"""Of one arrival's options together, unless the roster is longer still."""


class OptionAdapter(EdgeAdapter):
    """Reads a `BundleArrival` into an `EdgeArrival`. A choice is an index into its `option_names`."""

    def __init__(self, policy: Policy) -> None:
        super().__init__(policy)
        self.schema = BundleArrival
        self._needed, self._needed_of_edges = (feature_names(policy, table) for table in ("arrival", "edge"))

    def open(self, spec: EpisodeSpec, saved: Snapshot | None) -> tuple[LiveRollout, ReadArrival]:
        return LiveMatching(self.policy, self._buffer(spec), spec.seed, saved, spec.features), self._read

    def example(self) -> tuple[dict[str, Any], dict[str, Any]]:
        start, arrival = super().example()
        return start, {"options": {}, "features": arrival["features"]}

    def choice_names(self, spec: EpisodeSpec, arrival: EdgeArrival) -> Sequence[Any]:
        return arrival.option_names or ()

    def choice_named(self, spec: EpisodeSpec, arrival: EdgeArrival, name: object) -> int:
        text, names = as_name(name, "resource"), arrival.option_names or []
        if text not in names:
            raise InputError(f"resource: {shown(text)} is no option of this arrival. {suggest(text, names)}")
        return names.index(text)

    def _buffer(self, spec: EpisodeSpec) -> Episodes:
        rows = max(_MOST_ROWS, len(spec.resources))
        return replace(
            super()._buffer(spec),
            edge_start=np.array([0, rows]),
            edge_resource=np.zeros(rows, np.int32),
            option=np.zeros(rows, np.int32),
            value=np.zeros(rows),
            use=np.ones(rows),
            edge_extras=as_extras(self._needed_of_edges, [{}] * rows),
        )

    def _read(self, spec: EpisodeSpec, request: BundleArrival, time: int | None) -> EdgeArrival:
        """An option that takes a paused resource is left out."""
        offered = {name: option for name, option in request.options.items() if option is not None}
        rows: list[tuple[Any, ...]] = []
        use_is_value = self.problem.has(Trait.USE_IS_VALUE)
        for choice, (name, option) in enumerate(offered.items()):
            where = f"options[{shown(name)}]"
            uses = {spec.position(id, f"{where}['uses']"): use for id, use in option.uses.items()}
            if not 0 < len(uses) == len(option.uses):
                raise InputError(f"{where}: its uses name no resource, or one twice. Name each once.")
            features = with_needed(option.features, self._needed_of_edges, f"{where}['features']")
            usual = max(option.value, 0.0) if use_is_value else 1.0
            if spec.paused.isdisjoint(uses):
                rows += [
                    (position, option.value, usual if use is None else use, features, choice)
                    for position, use in sorted(uses.items())
                ]
        if len(rows) > max(_MOST_ROWS, len(spec.resources)):
            raise InputError(f"options: {len(rows):,} uses are over {_MOST_ROWS:,}. Offer fewer.")
        positions, values, amounts, of_rows, options = ([row[index] for row in rows] for index in range(5))
        features = with_needed(request.features, self._needed, "features")
        return EdgeArrival(
            positions, values, amounts, request.type, features or None, of_rows if any(of_rows) else None,
            time, options=options, option_names=list(offered),
        )  # fmt: skip
