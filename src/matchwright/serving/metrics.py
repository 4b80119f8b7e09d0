"""What /metrics says. No label holds a caller's text, so the number of series is bounded."""

import time
from collections import defaultdict
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from matchwright.serving.active_policy import ActivePolicy
from matchwright.serving.results import Decision

ROUTE = "matchwright.route"  # the key in a scope under which a route leaves its name

_SECONDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0)


class Metrics:
    """Counts since the server started. A decision counts once, when it is committed."""

    def __init__(self, active: ActivePolicy) -> None:
        self.registry = CollectorRegistry()
        self.registry.register(_PolicyCollector(active))
        ProcessCollector(registry=self.registry)
        self._decisions = self._counter("decisions", "Arrivals decided.")
        self._repeats = self._counter("repeats", "Arrivals that were sent again, and got their first reply.")
        self._skips = self._counter("skips", "Arrivals that went to no resource.")
        self._value = self._counter("value", "Value earned by matches that gained.")
        self._loss = self._counter("loss", "Value given up by matches that lost, as dispatch allows.")
        self._overrides = self._counter("guard_overrides", "Choices that the guard changed.")
        self._outside = self._counter("guard_outside", "Arrivals beyond the maxima that the guard assumes.")
        self._errors = self._counter("errors", "Requests that were refused or failed.", "route", "status")
        self._seconds = Histogram(
            "matchwright_request_seconds", "From a request's headers to its reply.", ["route"],
            registry=self.registry, buckets=_SECONDS,
        )  # fmt: skip
        self._seconds_by_route: dict[str, Histogram] = {}

    def count_decisions(self, new: list[Decision], received: int) -> None:
        self._decisions.inc(len(new))
        if received > len(new):
            self._repeats.inc(received - len(new))
        amounts: dict[Counter, float] = defaultdict(float)  # summed first, since each `inc` takes a lock
        for decision in new:
            if decision.resource is None:
                amounts[self._skips] += 1
            else:
                amounts[self._value if decision.value >= 0 else self._loss] += abs(decision.value)
            if decision.overridden:
                amounts[self._overrides] += 1
            if decision.outside:
                amounts[self._outside] += 1
        for counter, amount in amounts.items():
            counter.inc(amount)

    def count_request(self, route: str, status: int, seconds: float) -> None:
        if route not in self._seconds_by_route:
            self._seconds_by_route[route] = self._seconds.labels(route)
        self._seconds_by_route[route].observe(seconds)
        if status >= 400:
            self._errors.labels(route, status).inc()

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"matchwright_{name}", meaning, labels, registry=self.registry)


class MetricsMiddleware:
    """Times each request, and counts those that fail."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, status = time.perf_counter(), 0

        async def note_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, note_status)
        except Exception:
            status = 500
            raise
        finally:
            self._metrics.count_request(scope.get(ROUTE, "other"), status, time.perf_counter() - began)


class _PolicyCollector(Collector):
    def __init__(self, active: ActivePolicy) -> None:
        self._current = active

    def collect(self) -> Iterator[Metric]:
        served = self._current.served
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
        is_unreadable = self._current.trouble is not None
        yield GaugeMetricFamily(
            "matchwright_registry_unreadable", "1 if the last look failed.", is_unreadable
        )
