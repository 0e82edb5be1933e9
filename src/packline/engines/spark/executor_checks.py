"""Check that an executor has the same code and libraries as the driver, and sees the same files."""

import logging
import socket
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from importlib import metadata
from typing import NamedTuple

from packline.errors import RecipeError
from packline.plugin_registry import code_digest
from packline.storage import Place
from packline.storage.base import scratch_name

log = logging.getLogger("packline")

INSTALL = (
    "Install the driver's packline on every executor, with its `cluster` extra, and name that Python in "
    "PYSPARK_PYTHON (under Spark Connect, where the server starts)"
)

# Another release of these may give other ids or bytes.
_LIBRARIES = ("gigatoken", "jinja2", "pyarrow", "sentencepiece", "tokenizers")


class SharedPlace(NamedTuple):
    """A place that executors must share with the driver."""

    what: str
    file: Place  # a file that the driver knows to exist
    writes: bool


def require_code(drivers: str) -> None:
    if code_digest("packline") != drivers:
        raise RecipeError(
            f"The executor on {socket.gethostname()} has another packline than the driver, in "
            f"{sys.executable} (its code's digest is {code_digest('packline')}, not {drivers}). {INSTALL}."
        )


@lru_cache(maxsize=4)
def require_places(needs: tuple[SharedPlace, ...]) -> None:
    for need in needs:
        if need.file.state() is None:
            raise RecipeError(
                f"The executor on {socket.gethostname()} does not see {need.what}: it has no {need.file}. "
                "Use a bucket, or a disk that every machine mounts at the same path."
            )


def inspect_executor(needs: Sequence[SharedPlace], batches: Iterable[object]) -> dict[str, str]:
    """Check an executor's access to the shared places before any work. Returns its library versions."""
    require_places(tuple(needs))
    for need in needs:
        if need.writes:
            probe = need.file.parent / scratch_name()
            try:
                (probe / "probe").write_bytes(b"")
            except OSError as error:
                raise RecipeError(
                    f"The executor on {socket.gethostname()} can't write to {need.what} ({error.strerror}, "
                    f"at {need.file.parent}). Give its user write access, and check the free space."
                ) from None
            finally:
                probe.delete_folder()
    return _releases()


def _releases() -> dict[str, str]:
    found = {}
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def compare_libraries(executors: Iterable[dict[str, str]]) -> None:
    ours = _releases()
    for name, release in sorted({each for found in executors for each in found.items()} - ours.items()):
        log.warning(
            f"An executor has {name} {release}, and the driver {ours.get(name)}. For the same bytes on every "
            "engine, install the same release."
        )
