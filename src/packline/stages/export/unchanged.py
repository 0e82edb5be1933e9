"""Check that the input files are still as they were when export looked at them."""

from packline.runs.manifests import ExportManifest
from packline.runs.run import Run
from packline.storage import FileState, Place, place_of
from packline.storage.disk import DiskPlace
from packline.storage.documents import checksum


def slowest_of(places: list[Place]) -> Place:
    """A place in object storage, if there is one, since its `each` makes requests side by side."""
    return next((place for place in places if not isinstance(place, DiskPlace)), places[0])


def require_unchanged_inputs(run: Run) -> None:
    states = zip(run.job.inputs, run.manifest("export", ExportManifest).states, strict=True)
    require_states([(place_of(file.path), state) for file, state in states if state])


def short_state(state: FileState) -> str:
    return checksum(state.identity.encode())


def require_states(files: list[tuple[Place, str]]) -> None:
    def require(file: tuple[Place, str]) -> None:
        place, expected = file
        if (state := place.state()) is None or short_state(state) != expected:
            raise place.changed()

    if files:
        slowest_of([place for place, _ in files]).each(require, files)
