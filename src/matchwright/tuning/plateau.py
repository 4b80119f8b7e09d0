"""Whether tuning has stopped paying."""

from matchwright.tuning.journal import Journal
from matchwright.tuning.settings import PlateauSettings


def stop_reason(journal: Journal, settings: PlateauSettings) -> str:
    """Why the next generation should be the last, or nothing while the best score still gains."""
    header, planned = journal.header, len(journal.generations)
    if not header.patience or planned + 1 >= header.generations:
        return ""
    bests = [
        max(map(journal._merit, journal.members(generation)))
        for generation in range(header.scout_generations, planned)
    ]
    earlier, recent = bests[: -settings.patience], bests[-settings.patience :]
    # A generation with no usable trial says nothing of how far training can get.
    if not earlier or float("-inf") in (max(earlier), *recent):
        return ""
    if max(recent) - max(earlier) > settings.min_gain * abs(max(earlier)):
        return ""
    sign = 1 if header.direction == "max" else -1
    span = "1 generation" if settings.patience == 1 else f"{settings.patience} generations"
    return (
        f"{span} did not improve on the best {header.objective}, {sign * max(earlier):.4g}, "
        f"by more than {100 * settings.min_gain:g}%"
    )
