"""What `/metrics` tells Prometheus. No label holds a caller's text, so the number of series is bounded."""

import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import accumulate

from prometheus_client import CollectorRegistry, Counter, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from matchwright.serving.events import Amendment, Decided, Event
from matchwright.serving.live import ActivePolicy

_SECONDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0)
_TOTALS = {
    "decisions": "Arrivals decided.",
    "repeats": "Arrivals that were sent again, and got their first reply.",
    "skips": "Arrivals that went to no resource.",
    "value": "Value earned by matches that gained, and by corrections.",
    "loss": "Value cancelled, declined or corrected away, and lost by matches.",
    "guard_overrides": "Choices that the guard changed.",
    "guard_outside": "Arrivals beyond the maxima that the guard assumes.",
}


class Metrics(Collector):
    """Counts since the server started, and the `active` policy."""

    def __init__(self, active: ActivePolicy) -> None:
        self._active, self.registry = active, CollectorRegistry()
        # One thread counts, so what every request adds to needs none of the library's locks and checks.
        self.totals, self._seconds = dict.fromkeys(_TOTALS, 0.0), defaultdict[str, float](float)
        self._buckets = defaultdict[str, list[int]](lambda: [0] * (len(_SECONDS) + 1))  # both by route
        self._created, self._first_reply = time.time(), dict[str, float]()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)
        counter = partial(Counter, namespace="matchwright", registry=self.registry)
        self._amendments = counter("amendments", "Cancellations, declines and corrections.", ["kind"])
        self._errors = counter("errors", "Requests that were refused or failed.", ["route", "status"])

    def count_events(self, committed: Iterable[Event]) -> None:
        """Count decisions and amendments."""
        totals = self.totals
        for event in committed:
            if isinstance(event, Decided):
                decision, gain = event.decision, event.decision.value
                totals["decisions"] += 1
                totals["skips"] += decision.resource is None
                totals["guard_overrides"] += decision.reason == "guard"
                totals["guard_outside"] += decision.outside
            elif isinstance(event, Amendment):
                self._amendments.labels(event.kind).inc()
                gain = event.gain
            else:
                continue
            totals["value" if gain >= 0 else "loss"] += abs(gain)

    def count_request(self, route: str, status: int, seconds: float) -> None:
        """Count one reply, with its HTTP `status`."""
        if route not in self._first_reply:
            self._first_reply[route] = time.time()
        self._buckets[route][bisect_left(_SECONDS, seconds)] += 1
        self._seconds[route] += seconds
        if status >= 400:
            self._errors.labels(route, status).inc()

    def collect(self) -> Iterator[Metric]:
        for name, meaning in _TOTALS.items():
            yield CounterMetricFamily(
                f"matchwright_{name}", meaning, self.totals[name], created=self._created
            )
        latency = HistogramMetricFamily(
            "matchwright_request_seconds", "From a request's headers to its reply.", labels=["route"]
        )
        for route, counts in self._buckets.items():
            buckets = zip([*map(str, _SECONDS), "+Inf"], accumulate(counts), strict=True)
            latency.add_metric([route], list(buckets), self._seconds[route])
            latency.add_sample(f"{latency.name}_created", {"route": route}, self._first_reply[route])
        yield latency
        served, is_unreadable = self._active.served, self._active.trouble is not None
        labels = {
            "policy": served.policy.name,
            "problem": str(served.policy.problem),
            "fingerprint": served.fingerprint[:12],
            "version": "" if served.version is None else str(served.version),
        }
        info = GaugeMetricFamily("matchwright_policy_info", "What new episodes get.", labels=list(labels))
        info.add_metric(list(labels.values()), 1)
        yield info
        if served.version is not None:
            yield GaugeMetricFamily("matchwright_model_version", "The champion's version.", served.version)
        yield GaugeMetricFamily(
            "matchwright_registry_unreadable", "1 if the last look failed.", is_unreadable
        )
