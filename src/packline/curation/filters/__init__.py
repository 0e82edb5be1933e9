"""The filters that `curate.filters` can name. docs/filters.md describes them for users."""

from packline.curation.filters.base import BatchFilter, Filter, checked_verdicts
from packline.curation.filters.identity import Identity
from packline.curation.filters.language import Language
from packline.curation.filters.length import Length
from packline.curation.filters.pattern import Pattern
from packline.curation.filters.reasoning import BrokenReasoning
from packline.curation.filters.repetition import Repetition
from packline.curation.filters.web.fineweb import FineWeb
from packline.curation.filters.web.gopher import Gopher
from packline.plugin_registry import Registry, guard_method


def _guarded(plugged_in: BatchFilter, plugin: str) -> BatchFilter:
    guard_method(
        plugged_in, "keep", plugin, lambda result, examples, _: checked_verdicts(result, len(examples))
    )
    return plugged_in


FILTERS: Registry[BatchFilter] = Registry(
    "filter",
    Filter,
    {
        "language": Language(),
        "length": Length(),
        "repetition": Repetition(),
        "pattern": Pattern(),
        "broken_reasoning": BrokenReasoning(),
        "identity": Identity(),
        "gopher": Gopher(),
        "fineweb": FineWeb(),
    },
    _guarded,
)
