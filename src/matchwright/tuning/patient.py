"""The patient start: many members at first, which copy nothing for a while, and few at the end."""

import math

from matchwright.tuning.settings import ExploitSettings, TuneSettings


def with_patient_start(settings: TuneSettings) -> TuneSettings:
    """The population falls evenly from 1.5 to 0.5 times its size, so the run takes the same steps."""
    if settings.generations == 1:
        return settings
    # Two must be left at the end: the base config, which is never replaced, and one to beat it.
    spare = max(0, min(settings.population // 2, settings.population - 2))
    last = settings.generations - 1
    sizes = tuple(settings.population + round(spare * (last - 2 * index) / last) for index in range(last + 1))
    exploit = ExploitSettings(share=0.5, burn_in=math.ceil(settings.generations / 4))
    return settings.model_copy(update={"sizes": sizes, "exploit": exploit})
