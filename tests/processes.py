"""For tests that start programs of their own."""

import socket
import time
from contextlib import suppress

import psutil
import pytest

from tests.support import random_chats, write_recipe


def wait_for(what, check, seconds=60):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(OSError):
            if found := check():
                return found
        time.sleep(seconds / 600)
    pytest.fail(f"gave up waiting for {what}")


def stop(process):
    """With all that it started."""
    with suppress(psutil.NoSuchProcess):
        for each in [process, *process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                each.kill()
    if isinstance(process, psutil.Popen):
        process.wait()


def have_ended(processes):
    def has_ended(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(has_ended, processes))


def stuck_recipe(folder, **changes):
    """Its export tasks each leave a file named by their process id, and wait for a file named `go`."""
    (folder / "stuck.py").write_text(
        "import os, pathlib, time\n"
        "def wait(record):\n"
        f"    folder = pathlib.Path({str(folder)!r})\n"
        "    while not (folder / 'go').exists():\n"
        "        (folder / f'{os.getpid()}.pid').touch()\n"
        "        time.sleep(0.1)\n"
        "    return record\n"
    )
    sources, shards = (
        [{"path": "data", "transform": "stuck:wait"}],
        {"source_size": 3000, "group_tokens": 1500},
    )
    return write_recipe(folder, random_chats(40, most_words=8), sources=sources, shards=shards, **changes)


def stuck_workers(folder):
    """Once there are two."""
    workers = [psutil.Process(int(path.stem)) for path in folder.glob("*.pid")]
    return len(workers) >= 2 and workers


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
