"""A live episode of dispatch at work. It answers to the same calls as `Allocator`."""

from matchwright.data.arrays import SECOND, SKIP
from matchwright.environments.matching.snapshot import Arrays, within
from matchwright.errors import InputError
from matchwright.policies.dispatch.live import LiveFleet
from matchwright.serving.arrival import Trip
from matchwright.serving.buffer import make_fleet_buffer
from matchwright.serving.checks import as_number
from matchwright.serving.clock import as_datetime, as_seconds
from matchwright.serving.jobs import Job, JobBook, JobEnd, JobReport, no_job_error
from matchwright.serving.results import Decision, JobDecision, ResourceStatus, Status, VehicleStatus
from matchwright.serving.spec import EpisodeSpec
from matchwright.serving.spec_reader import SpecReader


class FleetAllocator:
    def __init__(self, reader: SpecReader, spec: EpisodeSpec, saved: Arrays | None = None) -> None:
        self.spec, self._places, self._zone = spec, reader.places, reader.zone
        self._ids = [resource.id for resource in spec.resources]
        buffer = make_fleet_buffer(reader, spec)
        fleet = None if saved is None else within("fleet", saved)
        self._fleet = LiveFleet(reader.policy, buffer, spec.seed, fleet)
        usual = reader.policy.catalogue.forecast or 0
        self._expected = usual if spec.stated_forecast is None else spec.stated_forecast
        self.jobs = JobBook(within("jobs", saved or {}))

    @property
    def step(self) -> int:
        return self._fleet.step

    def arrays(self) -> Arrays:
        return {f"fleet/{name}": array for name, array in self._fleet.arrays().items()} | self.jobs.arrays()

    def read(
        self,
        time: int | None,
        origin: object = None,
        destination: object = None,
        value: object = None,
        duration: object = None,
        **others: object,
    ) -> Trip:
        for name, given in others.items():
            if given is not None:
                raise InputError(f"{name}: dispatch has none. Give origin, destination and value instead.")
        start, end = self._places.index(origin, "origin"), self._places.index(destination, "destination")
        seconds = self._places.travel(start, end) if duration is None else as_seconds(duration, "duration")
        assert time is not None  # dispatch always has a clock
        return Trip(start, end, as_number(value, "value"), seconds, time)

    def decide(
        self, trip: Trip, id: str | None, choice: int | None = None, *, is_backed_up: bool = False
    ) -> Decision:
        """If this raises, nothing has changed. That takes no backup here."""
        step = self.step
        made = self._fleet.decide(trip.time, trip.origin, trip.destination, trip.value, trip.duration, choice)
        is_served, has_runner_up = made.vehicle != SKIP, made.runner_up != SKIP
        if is_served:
            self.jobs.add(Job(step, made.vehicle, trip.time, 1.0, trip.duration))
        return JobDecision(
            resource=self._ids[made.vehicle] if is_served else None,
            value=made.gain,
            use=float(is_served),
            price=None,
            runner_up=self._ids[made.runner_up] if has_runner_up else None,
            runner_up_value=made.runner_up_gain if has_runner_up else None,
            runner_up_price=None,
            overridden=False,
            outside=False,
            step=step,
            id=id,
            wait=(made.pickup_time - trip.time) / SECOND if is_served else None,
            ends_in=(made.end_time - trip.time) / SECOND if is_served else None,
        )

    def redo(self, trip: Trip, choice: int, overridden: bool) -> None:
        """Catch up with a decision that was given out. It stands even if the policy now differs."""
        self._check_bounds(trip.origin, trip.destination, vehicle=choice)
        self.decide(trip, None, choice)

    def report(self, report: JobReport) -> None:
        if isinstance(report, JobEnd):
            job = self.jobs.find(report.step)
            if job is None or not self._fleet.end_job(job.resource, report.step, report.time):
                raise no_job_error(report.step)
        else:
            self._check_bounds(report.place, vehicle=report.vehicle)
            self._fleet.move(report.vehicle, report.place)

    def status(self) -> Status:
        resources: dict[object, ResourceStatus] = {}
        columns = (column.tolist() for column in self._fleet.vehicles())
        for entry, place, free, unfinished in zip(self.spec.resources, *columns, strict=True):
            resources[entry.id] = VehicleStatus(
                capacity=1.0,
                left=0.0 if unfinished else 1.0,
                paused=entry.paused,
                shift_start=as_datetime(entry.shift_start, self._zone),
                shift_end=as_datetime(entry.shift_end, self._zone),
                free=as_datetime(free, self._zone),
                place=self._places.ids[place],
            )
        fleet, expected = self._fleet, max(self._expected, self.step)
        return Status(self.spec.id, self.step, expected, fleet.matched, fleet.value, resources, None)

    def _check_bounds(self, *places: int, vehicle: int) -> None:
        if not (SKIP <= vehicle < len(self._ids) and all(0 <= at < len(self._places.ids) for at in places)):
            raise IndexError("kernels check no bounds, and a stored row can be edited")
