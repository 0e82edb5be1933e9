"""`packline gc`. It goes by the names that packline gives, and by the leases of running jobs."""

from packline.cleanup.outputs import clear_output, store_of
from packline.cleanup.stores import clear_store
from packline.cleanup.sweep import Sweep
from packline.output.folder import Output
from packline.storage import Place

__all__ = ["Sweep", "clear"]


def clear(output: Place, store: Place | None, keep: int | None, sweep: Sweep) -> None:
    """Without `store`, it is the one that the output's last run used. Without `keep`, every version stays."""
    store = store or store_of(Output(output))
    clear_output(Output(output), keep, sweep)
    clear_store(store, output, sweep)
