"""What `/metrics` tells Prometheus. No label holds a caller's text, so the number of series is bounded."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from matchwright.serving.events import Amendment, Decided, Event
from matchwright.serving.live import ActivePolicy

_SECONDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0)
_COUNTERS = {  # each one's meaning and labels
    "decisions": ("Arrivals decided.",),
    "repeats": ("Arrivals that were sent again, and got their first reply.",),
    "skips": ("Arrivals that went to no resource.",),
    "value": ("Value earned by matches that gained, and by corrections.",),
    "loss": ("Value cancelled, declined or corrected away, and lost by matches.",),
    "amendments": ("Cancellations, declines and corrections.", "kind"),
    "guard_overrides": ("Choices that the guard changed.",),
    "guard_outside": ("Arrivals beyond the maxima that the guard assumes.",),
    "errors": ("Requests that were refused or failed.", "route", "status"),
}


class Metrics(Collector):
    """Counts since the server started, and the `active` policy."""

    def __init__(self, active: ActivePolicy) -> None:
        self._active, self.registry = active, CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)
        self.counters = {
            name: Counter(f"matchwright_{name}", meaning, labels, registry=self.registry)
            for name, (meaning, *labels) in _COUNTERS.items()
        }
        seconds = Histogram(
            "matchwright_request_seconds", "From a request's headers to its reply.", ["route"],
            registry=self.registry, buckets=_SECONDS,
        )  # fmt: skip
        self._seconds_of = cache(seconds.labels)

    def count_events(self, committed: Iterable[Event]) -> None:
        """Count decisions and amendments."""
        amounts = defaultdict[str, float](float)  # summed first, since each `inc` takes a lock
        for event in committed:
            if isinstance(event, Decided):
                decision, gain = event.decision, event.decision.value
                amounts["decisions"] += 1
                amounts["skips"] += decision.resource is None
                amounts["guard_overrides"] += decision.reason == "guard"
                amounts["guard_outside"] += decision.outside
            elif isinstance(event, Amendment):
                self.counters["amendments"].labels(event.kind).inc()
                gain = event.gain
            else:
                continue
            amounts["value" if gain >= 0 else "loss"] += abs(gain)
        for name, amount in amounts.items():
            if amount:
                self.counters[name].inc(amount)

    def count_request(self, route: str, status: int, seconds: float) -> None:
        """Count one reply, with its HTTP `status`."""
        self._seconds_of(route).observe(seconds)
        if status >= 400:
            self.counters["errors"].labels(route, status).inc()

    def collect(self) -> Iterator[Metric]:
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
