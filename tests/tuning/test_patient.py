import pytest

from matchwright.pipeline.matching.params import TuneParams
from matchwright.problems import Problem
from matchwright.tuning import TuneSettings
from matchwright.tuning.patient import with_patient_start

DISPATCH = Problem("dispatch", max_wait=300)


def test_the_default_population_falls_from_twelve_to_four():
    settings = with_patient_start(TuneSettings())
    assert settings.sizes == (12, 11, 10, 9, 7, 6, 5, 4)
    assert (settings.exploit.burn_in, settings.exploit.share) == (2, 0.5)


def test_it_takes_the_steps_of_an_even_population_and_never_empties():
    for population in range(1, 20):
        for generations in range(2, 20):
            sizes = with_patient_start(TuneSettings(population=population, generations=generations)).sizes
            assert len(sizes) == generations and sum(sizes) == population * generations
            assert list(sizes) == sorted(sizes, reverse=True) and sizes[-1] >= min(2, population)


def test_one_generation_keeps_its_population():
    settings = TuneSettings(generations=1)
    assert with_patient_start(settings) == settings


def test_only_a_dispatch_project_starts_patiently():
    params = TuneParams(population=4, generations=3)
    assert params.for_tuner(DISPATCH).sizes == (6, 4, 2)
    assert params.for_tuner(Problem()).sizes == ()


@pytest.mark.parametrize(
    "stated", [{"sizes": []}, {"sizes": [9]}, {"scouts": {"count": 8}}, {"exploit": {"share": 0}}]
)
def test_a_stated_shape_is_obeyed(stated):
    ours, wanted = TuneParams(**stated).for_tuner(DISPATCH), TuneSettings(**stated)
    assert (ours.sizes, ours.scouts, ours.exploit) == (wanted.sizes, wanted.scouts, wanted.exploit)
