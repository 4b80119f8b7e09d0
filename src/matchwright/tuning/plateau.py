"""Whether tuning has stopped paying."""

import statistics

from matchwright.tuning.journal import Journal
from matchwright.tuning.settings import PlateauSettings


def _has_stalled(merits: list[float], settings: PlateauSettings) -> bool:
    earlier, recent = merits[: -settings.patience], merits[-settings.patience :]
    # A generation without usable trials says nothing of how far training can get.
    if not earlier or float("-inf") in (max(earlier), *recent):
        return False
    return max(recent) - max(earlier) <= settings.min_gain * abs(max(earlier))


def stop_reason(journal: Journal, settings: PlateauSettings) -> str:
    """Why the next generation should be the last, or nothing while the best or the median score gains."""
    header, planned = journal.header, len(journal.generations)
    if not header.patience or planned + 1 >= header.generations:
        return ""
    merits = [
        [journal._merit(member) for member in journal.members(generation)]
        for generation in range(header.scout_generations, planned)
    ]
    bests, medians = list(map(max, merits)), list(map(statistics.median_high, merits))
    # One lucky score can stand for generations while the whole population still climbs.
    if not (_has_stalled(bests, settings) and _has_stalled(medians, settings)):
        return ""
    best = max(bests[: -settings.patience])
    sign = 1 if header.direction == "max" else -1
    span = "1 generation" if settings.patience == 1 else f"{settings.patience} generations"
    return (
        f"{span} did not improve on the best {header.objective}, {sign * best:.4g}, "
        f"by more than {100 * settings.min_gain:g}%"
    )
