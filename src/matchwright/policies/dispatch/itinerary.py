"""A vehicle's jobs, and the reports on them. Where and when it is free follows, in any order of those."""

import math
from dataclasses import dataclass

from matchwright.data.arrays import EARLIEST, NONE

STANDS, CANCELLED, STRUCK = range(3)
"""A cancelled job is struck unless another waits behind it. That one keeps the times that it was promised."""


@dataclass(slots=True)
class Leg:
    """One job, and what the vehicle did until its next. Saved episodes hold these fields in this order."""

    step: int  # of its decision, or NONE for a drive that no request asked for
    time: int  # when it was given
    span: int  # from setting out to its end, as expected
    ends: int
    set_out: int  # a place
    destination: int
    doubt: int = 0  # the scale of the error in `span`, if that is an estimate
    state: int = STANDS
    is_reported: int = False  # `ends` is no estimate
    moved_to: int = NONE  # where the newest report since `time` puts the vehicle
    moved_at: int = EARLIEST


@dataclass
class Itinerary:
    """The latest jobs of one vehicle, oldest first. There is always one, which may be `idle_at` a place."""

    legs: list[Leg]

    @staticmethod
    def idle_at(place: int) -> "Itinerary":
        """That of a vehicle that has yet to leave this `place`."""
        return Itinerary([Leg(NONE, EARLIEST, 0, EARLIEST, place, place)])

    @property
    def place(self) -> int:
        """Where the vehicle is once it is free."""
        for leg in reversed(self.legs):
            if leg.moved_to != NONE or leg.state == STANDS:
                return leg.destination if leg.moved_to == NONE else leg.moved_to
        return self.legs[0].set_out

    @property
    def doubt(self) -> int:
        """The scale of the error in when the vehicle is free, from its last jobs whose end is unreported."""
        earlier, last = self.last_two()
        if last.is_reported:
            return 0
        return round(math.hypot(last.doubt, 0 if earlier.is_reported else earlier.doubt))

    def last_two(self) -> list[Leg]:
        """The last jobs that stand, with idle ones in front if there are fewer."""
        standing = [leg for leg in self.legs if leg.state == STANDS]
        return (2 * self.idle_at(NONE).legs + standing)[-2:]

    def find(self, step: int) -> Leg | None:
        """The job of this `step`, if it is here."""
        return next((leg for leg in reversed(self.legs) if leg.step == step), None)

    def add(self, step: int, time: int, span: int, destination: int) -> Leg:
        """Give the vehicle a job, with the fields of a `Leg`, and return it."""
        ends = max(time, self.last_two()[1].ends) + span
        self.legs.append(Leg(step, time, span, ends, self.place, destination))
        return self.legs[-1]

    def end(self, step: int, time: int) -> None:
        """The job of this `step` ends at this `time`. Those behind it move, unless their own end is known."""
        free = None
        for leg in self.legs:
            if leg.step == step:
                leg.ends, leg.is_reported = time, True
            elif free is not None and not leg.is_reported:
                leg.ends = max(leg.time, free) + leg.span
            if leg.state != STRUCK and (free is not None or leg.step == step):
                free = leg.ends

    def cancel(self, step: int, time: int | None, place: int | None) -> None:
        """The job of this `step` is off at this `time`. The vehicle stays where it was, or is at `place`."""
        if leg := self.find(step):
            time = leg.time if time is None else time
            leg.state, leg.time = CANCELLED, min(leg.time, time)
            if place is not None and time >= leg.moved_at:
                leg.moved_to, leg.moved_at = place, time
        for leg in reversed(self.legs):
            if leg.state == STANDS:
                break
            leg.state = STRUCK

    def move(self, place: int, time: int | None) -> None:
        """The vehicle went to `place` at this `time`, or else now. A job given later overrules it."""
        leg = next((leg for leg in reversed(self.legs) if time is None or leg.time <= time), None)
        if leg is not None and (time is None or time >= leg.moved_at):
            leg.moved_to, leg.moved_at = place, leg.moved_at if time is None else time
