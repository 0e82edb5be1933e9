"""The CPU quota and memory limit that Linux's control groups, version 1 or 2, put on this process.

A container sees all of its host's cores and memory, so only these files tell how much of them it may use.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

PROC = Path("/proc/self")


def cpu_quota() -> float | None:
    """How many cores' worth of time this process may use, or None if there is no quota."""
    quotas = []
    for group in _groups("cpu"):
        numbers = _numbers(group / "cpu.max") or [
            *_numbers(group / "cpu.cfs_quota_us"),
            *_numbers(group / "cpu.cfs_period_us"),
        ]
        if len(numbers) == 2:
            quotas.append(numbers[0] / numbers[1])
    return min(quotas, default=None)


def memory_limit() -> int | None:
    """How many bytes this process and its children may use. With no limit, it is None or enormous."""
    # Above `memory.high`, the kernel doesn't kill a process, but slows it almost to a stop.
    names = ["memory.max", "memory.high", "memory.limit_in_bytes"]
    limits = [limit for group in _groups("memory") for name in names for limit in _numbers(group / name)]
    return min(limits, default=None)


def _groups(controller: str) -> Iterator[Path]:
    """The folder of this process's group, and those of its parents, whose limits apply too."""
    # A line is `4:cpu,cpuacct:/path` in version 1, and `0::/path` in version 2.
    memberships = re.findall(r"(?m)^\d+:([^:\n]*):(.*)$", _read(PROC / "cgroup"))
    paths = {name: Path(path) for names, path in memberships for name in names.split(",")}
    mounts = re.findall(r"(?m)^\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) \S+ (\S+)$", _read(PROC / "mountinfo"))
    for root, mount_point, kind, options in mounts:
        path = paths.get("" if kind == "cgroup2" else controller)
        if path is None or (kind == "cgroup" and controller not in options.split(",")):
            continue
        # A container's mount shows only the groups from `root` down, which is often just its own group.
        with suppress(ValueError):  # the mount shows other groups than ours
            inside = path.relative_to(_unescaped(root))
            if ".." not in inside.parts:
                yield from (Path(_unescaped(mount_point), each) for each in (inside, *inside.parents))


def _unescaped(path: str) -> str:
    """mountinfo writes a space or a backslash as an octal escape, such as `\\040`."""
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), path)


def _numbers(path: Path) -> list[int]:
    """The positive numbers in a file. That leaves out `max` and -1, which both mean no limit."""
    return [int(word) for word in _read(path).split() if word.isdecimal() and int(word)]


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:  # as on macOS, or in a group that lacks this controller
        return ""
