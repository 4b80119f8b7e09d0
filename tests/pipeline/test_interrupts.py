import signal
import time

import pytest
from pydantic import BaseModel, model_serializer

from matchwright.pipeline.progress import interruptible


class TerminatedWhileFreed:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)


@pytest.mark.parametrize("terminate", [lambda: signal.raise_signal(signal.SIGTERM), TerminatedWhileFreed])
def test_sigterm_stops_the_run_even_within_a_destructor(terminate, capsys):
    with pytest.raises(SystemExit) as ending, interruptible():
        terminate()
        for _ in range(1000):
            time.sleep(0.01)
    assert ending.value.code == 143
    assert "Run again" in capsys.readouterr().err


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_that_a_library_turns_into_its_own_error_still_stops_the_run(number, status):
    class Interrupted(BaseModel):
        @model_serializer
        def serialize(self):
            signal.raise_signal(number)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(SystemExit) as ending, interruptible():
            Interrupted().model_dump()
    finally:
        signal.signal(signal.SIGINT, before)
    assert ending.value.code == status
