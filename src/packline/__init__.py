"""packline turns chats and text into the tokenized, packed rows that LLM trainers read.

The names in `__all__`, and those of `packline.airflow` and `packline.plugins`, are public. Everything else
is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from packline.errors import PacklineError, RecipeError

if TYPE_CHECKING:
    from packline.frames.export import export
    from packline.frames.stream import stream
    from packline.loading.attention import block_causal_mask, cu_seqlens
    from packline.loading.collating.collator import Collator
    from packline.loading.reader import Reader
    from packline.pipeline import run
    from packline.recipe import Recipe
    from packline.sharding.embedding_tables import TableLayout, plan_tables, stack_tables
    from packline.sharding.mesh import Layout, Mesh
    from packline.snapshots import snapshot

__all__ = [
    "Collator",
    "Layout",
    "Mesh",
    "PacklineError",
    "Reader",
    "Recipe",
    "RecipeError",
    "TableLayout",
    "block_causal_mask",
    "cu_seqlens",
    "export",
    "plan_tables",
    "run",
    "snapshot",
    "stack_tables",
    "stream",
]

# Loaded on first use, so that `packline --help`, workers and DAG files start quickly.
_HOMES = {
    "Recipe": "packline.recipe",
    "run": "packline.pipeline",
    "export": "packline.frames.export",
    "snapshot": "packline.snapshots",
    "stream": "packline.frames.stream",
    "Collator": "packline.loading.collating.collator",
    "Reader": "packline.loading.reader",
    "block_causal_mask": "packline.loading.attention",
    "cu_seqlens": "packline.loading.attention",
    "Mesh": "packline.sharding.mesh",
    "Layout": "packline.sharding.mesh",
    "TableLayout": "packline.sharding.embedding_tables",
    "plan_tables": "packline.sharding.embedding_tables",
    "stack_tables": "packline.sharding.embedding_tables",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'packline' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
