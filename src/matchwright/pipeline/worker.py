"""A local worker: it answers the calls that come on standard input, until that closes."""

import gc
import os
import pickle
import queue
import sys
import threading
import traceback
from contextlib import suppress
from pathlib import Path

from matchwright.errors import InputError
from matchwright.pipeline.children import RARE_COLLECTIONS


def _serve() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # A plug-in's print must not end up among the replies.
    sys.path.append(str(Path.cwd()))  # the project's plug-ins
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        with suppress(Exception):
            while True:
                requests.put(pickle.load(sys.stdin.buffer))
        os._exit(0)

    gc.set_threshold(*RARE_COLLECTIONS)
    threading.Thread(target=listen, daemon=True).start()
    while True:
        try:
            function, arguments = pickle.loads(requests.get())
            reply = pickle.dumps((None, function(*arguments)), pickle.HIGHEST_PROTOCOL)
        except InputError as error:
            reply = pickle.dumps((InputError(str(error)), None))
        except Exception:
            reply = pickle.dumps((RuntimeError(f"in a worker:\n{traceback.format_exc()}"), None))
        try:
            replies.write(reply)
            replies.flush()
        except BrokenPipeError:
            os._exit(0)


if __name__ == "__main__":
    _serve()
