"""Runs both kinds of project in a network namespace, and fails if either reaches for an outside address.

Two witnesses: audit events in every Python process, and the kernel's counters, which also see compiled code.
unshare --map-root-user --net python -m tests.support.offline SCRATCH MATCHWRIGHT
"""

import fcntl
import os
import socket
import struct
import subprocess
import sys
from pathlib import Path

from tests.support.scratch import TINY, flags, matchwright, orphans

WITNESS = """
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
TRAINER = """
import torch
from matchwright.tuning import pack_checkpoint, restore_checkpoint

def train(trial):
    torch.manual_seed(trial.seed)
    model = torch.nn.Linear(1, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=trial.config["lr"])
    restore_checkpoint(trial.checkpoint, model, optimizer)
    for _ in range(trial.start, trial.stop):
        optimizer.zero_grad()
        loss = (model(torch.ones(1)) - 3).square().sum()
        loss.backward()
        optimizer.step()
    trial.report_evaluation(trial.stop, {"loss": loss.item()}, pack_checkpoint(model, optimizer))
"""
TUNE = "{objective: loss, direction: min, steps: 5, generations: 2, space: {lr: {low: 0.001, high: 0.1}}}"
TASKS = {
    "matching": flags(TINY),
    "trainer": ["--trainer", "fit.py:train", "-S", f"tune={TUNE}", "-S", "workers={dask: local, count: 1}"],
}
LOOPBACK = ("127.0.0.1", "::1", "localhost")
SIOCSIFFLAGS, IFF_UP = 0x8914, 1


def kernel_counts():
    """Packets with nowhere to go, and datagrams, which is what a name look-up sends."""
    lines = [line.split() for line in Path("/proc/net/snmp").read_text().splitlines()]
    counts = {
        f"{names[0]}{name}": int(value)
        for names, values in zip(lines[::2], lines[1::2], strict=True)
        for name, value in zip(names[1:], values[1:], strict=True)
    }
    return {key: counts[key] for key in ("Ip:OutNoRoutes", "Udp:OutDatagrams")}


def outside(log):
    return {line for line in log.read_text().splitlines() if line.split()[0] not in LOOPBACK}


def main(scratch, command):
    with socket.socket() as any_socket:  # A new namespace starts with loopback down.
        fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sh22x", b"lo", IFF_UP))
    log = scratch / "sockets.log"
    (scratch / "witness").mkdir()
    (scratch / "witness/sitecustomize.py").write_text(WITNESS)
    (scratch / "fit.py").write_text(TRAINER)
    os.environ |= {"PYTHONPATH": str(scratch / "witness"), "WITNESS_LOG": str(log)}
    # The witness must notice a look-up. This raises the event alone, and opens no socket.
    subprocess.run([sys.executable, "-c", "import sys; sys.audit('socket.gethostbyname', 'x')"], check=True)
    assert len(outside(log)) == 1
    log.unlink()

    options = {"command": [command], "cwd": scratch}
    for task, arguments in TASKS.items():
        project = scratch / task
        matchwright(project, "init", *arguments, **options)
        assert "first champion" in matchwright(project, "run", **options).stderr
        assert matchwright(project, "dvc", "status", "--json", **options).stdout.strip() == "{}"
        assert not (left := orphans(project, patience=5)), left
    assert not outside(log), outside(log)
    assert not any(kernel_counts().values()), kernel_counts()


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
