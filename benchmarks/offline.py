"""A whole run, on Dask too, in a network namespace with only loopback attempts no outside connection.

Two witnesses: audit events in every Python process, and the kernel's counters, which also see compiled code.
Needs Linux, with unshare and ip. python -m benchmarks.offline
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from matchwright.telemetry import turn_off_telemetry
from tests.support.scratch import TINY, flags, matchwright, require

_WITNESS = """
import os, sys

def witness(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.bind"):
        host = arguments[1][0] if isinstance(arguments[1], tuple) else "localhost"
    elif event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"):
        host = arguments[0]
    else:
        return
    with open(os.environ["WITNESS_LOG"], "a") as log:
        print(host.decode() if isinstance(host, bytes) else host, event, sys.orig_argv[1:4], file=log)

sys.addaudithook(witness)
"""
_LOOPBACK = ("127.0.0.1", "::1", "localhost")


def _kernel_counts() -> dict[str, int]:
    """Packets with nowhere to go, and datagrams, which is what a name look-up sends."""
    lines = [line.split() for line in Path("/proc/net/snmp").read_text().splitlines()]
    counts = {
        f"{names[0]}{name}": int(value)
        for names, values in zip(lines[::2], lines[1::2], strict=True)
        for name, value in zip(names[1:], values[1:], strict=True)
    }
    return {key: counts[key] for key in ("Ip:OutNoRoutes", "Udp:OutDatagrams")}


def _outside(log: Path) -> set[str]:
    return {line for line in log.read_text().splitlines() if line.split()[0] not in _LOOPBACK}


def _check(scratch: Path) -> None:
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    (scratch / "sitecustomize.py").write_text(_WITNESS)
    log, project = scratch / "sockets.log", scratch / "project"
    path = os.pathsep.join(filter(None, [str(scratch), os.environ.get("PYTHONPATH")]))
    os.environ |= {"PYTHONPATH": path, "WITNESS_LOG": str(log)}
    # The witness must notice a look-up. This raises the event alone, and opens no socket.
    subprocess.run(
        [sys.executable, "-c", "import sys; sys.audit('socket.gethostbyname', 'control')"], check=True
    )
    require(len(_outside(log)) == 1, "the witness is blind")
    log.unlink()

    matchwright(project, "init", *flags(TINY))
    matchwright(project, "run")
    matchwright(project, "run", "-S", "workers.dask=local", "-S", "seed=1")
    matchwright(project, "dvc", "status")
    require(not _outside(log), "outside addresses were used:\n" + "\n".join(_outside(log)))
    require(not any((counts := _kernel_counts()).values()), f"the kernel counted {counts}")
    print(f"{len(log.read_text().splitlines())} socket calls, all on loopback; the kernel counted {counts}.")


def main() -> None:
    if sys.argv[1:] == ["--inside"]:
        with tempfile.TemporaryDirectory() as scratch:
            return _check(Path(scratch))
    # The command must turn telemetry off by itself, so it inherits none of those settings.
    inherited = dict(os.environ)
    os.environ.clear()
    turn_off_telemetry()
    plain = {name: value for name, value in inherited.items() if name not in os.environ}
    again = ["unshare", "--map-root-user", "--net", sys.executable, "-m", "benchmarks.offline", "--inside"]
    sys.exit(subprocess.run(again, env=plain).returncode)


if __name__ == "__main__":
    main()
