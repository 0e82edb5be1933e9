"""`packline gc`. It recognizes packline's files by their names, and respects the leases of running jobs."""

from packline.cleanup.forgetting import note_earlier_runs, note_what_remains
from packline.cleanup.leftovers import clear_temporary_folders, clear_uploads
from packline.cleanup.outputs import clear_output, store_of
from packline.cleanup.stores import clear_store
from packline.cleanup.sweep import Sweep
from packline.output.history.folder import Output
from packline.storage import Place

__all__ = ["Sweep", "clear"]


def clear(
    output: Place, store: Place | None, keep: int | None, sweep: Sweep, recipe: Place | None = None
) -> None:
    """Delete what is no longer needed from an output and its store.

    `store` defaults to the store that the output's last run used. Without `keep`, every version is kept.
    `recipe` is the recipe's file, if gc was given one.
    """
    store = store or store_of(Output(output))
    if sweep.forgets:
        note_earlier_runs(Output(output), store, recipe, sweep)
    clear_output(Output(output), keep, sweep)
    clear_store(store, output, sweep)
    if sweep.forgets:
        note_what_remains(Output(output), sweep)
    for folder in {output, store}:
        clear_uploads(folder, sweep)
    clear_temporary_folders(sweep)
