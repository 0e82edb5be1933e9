"""The second step of export: cut each shard that has images into pieces, and open the images of each.

The store gets no copy of an image's file. The write stage copies each one straight into the version.
"""

import heapq
import logging
import secrets
from functools import cache
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa

from packline.engines.base import Engine
from packline.errors import Damaged
from packline.extras import releases_of
from packline.media.folders import ImageFolders
from packline.media.opening import ImageFiles
from packline.model.example import Kind
from packline.model.example_batch import EXAMPLES
from packline.model.values.arrays import joined
from packline.runs.packing import task_of, trainer_for
from packline.runs.run import Run
from packline.runs.setup.inputs import image_folders_of
from packline.sources.files.arrow_values import digest_of_rows
from packline.stages.export.shards import LOGIC, ExampleCounts, Exported
from packline.storage.documents import digest
from packline.store.shards import Shard, Store

if TYPE_CHECKING:
    from packline.recipe import Recipe

log = logging.getLogger("packline")

_NO_END = 1 << 62
_ALSO_FOR = {"sft": "generic, trl or ", "preference": "generic or ", "reward": "generic or "}
# Each piece's receipt repeats these fields of the shard that it was cut from.
_OF_THE_WHOLE = ("lines_digest", "files", "added", "unseen", "excluded", "unused")


class _Piece(NamedTuple):
    store: Store
    whole: Shard
    start: int  # the piece has the records with these numbers
    stop: int
    folders: ImageFolders
    refusal: str
    reuse: bool


def why_images_are_refused(recipe: "Recipe", kinds: set[Kind], of_model: str) -> str:
    """Why the recipe can take no image, with a remedy. If it can, Pillow must be installed."""
    if of_model:
        return of_model
    if not trainer_for(recipe, kinds).takes_images:
        task, output = task_of(recipe, kinds), recipe.output
        others = _ALSO_FOR.get(task, "")
        form = f", as {output.format}," * bool(output.format)
        remedy = f"Set output.trainer to {others}messages."
        return f"the {output.trainer} trainer{form} takes none for task: {task}. {remedy}"
    releases_of("pillow")
    return ""


def open_images(run: Run, engine: Engine, exported: list[Exported]) -> list[Exported]:
    """Replace each shard that has images with its pieces."""
    shards = [(run.job.inputs[each.file], each.shard) for each in exported]
    if not any(shard.image_cuts for _, shard in shards):
        return exported
    kinds = {Kind(kind) for _, shard in shards for kind in shard.kinds}
    refusal = why_images_are_refused(run.recipe, kinds, run.job.tokenizer.why_no_images)
    if run.recipe.curate.redact and not refusal:
        log.warning(
            "curate.redact changes only text. Images stay as they are, with any place in their EXIF data."
        )
    run.depends_on(refusal, "whether images are taken")
    for n, source in enumerate(run.recipe.sources):
        for key in ("image_folder", "allowed_folders"):
            run.depends_on(getattr(source, key), f"sources[{n}].{key}")
    tasks = [
        _Piece(
            run.store,
            shard,
            *ends,
            image_folders_of(run.recipe, file),
            refusal,
            "export" not in run.job.rebuild,
        )
        for file, shard in shards
        for ends in pairwise([*shard.image_cuts, _NO_END])
    ]
    pieces = iter(engine.map("export (images)", _open_piece, tasks))

    def pieces_of(each: Exported) -> list[Exported]:
        return [next(pieces)._replace(change=each.change, file=each.file) for _ in each.shard.image_cuts] or [
            each
        ]

    return [piece for each in exported for piece in pieces_of(each)]


def _open_piece(piece: _Piece) -> Exported:
    """A piece counts its lines from the start of the whole shard, so only the last piece has `lines`."""
    store, whole, start, stop = piece[:4]
    stands_for = digest("images", LOGIC, whole.identity, start)
    files = cache(lambda: ImageFiles(_examples_of(piece), piece.folders, piece.refusal))
    states = files().states if whole.names_files else []
    key = digest(stands_for, piece.refusal, secrets.token_hex() if states is None else states)
    if piece.reuse and (stored := store.find("export", key)):
        return Exported(stored, built=False, unopened=whole)

    opened, rejects = files().open()
    counts = ExampleCounts()
    counts.add(opened)
    earlier = (note for note in store.notes(whole) if start <= note.number < stop)
    with store.writer("export", key, EXAMPLES, compact=True) as writer:
        writer.write(opened)
        for note in heapq.merge(earlier, rejects, key=lambda note: note.number):
            writer.note(note)
        shard = writer.commit(
            **counts.facts,
            stands_for=stands_for,
            outcome=digest(digest_of_rows(opened), dict(writer.reasons)),
            lines=whole.lines if stop == _NO_END else 0,
            **{name: getattr(whole, name) for name in _OF_THE_WHOLE},
        )
    return Exported(shard, built=True, unopened=whole)


def _examples_of(piece: _Piece) -> pa.RecordBatch:
    try:
        batches = list(piece.store.batches(piece.whole))
    except Damaged:
        # Until export ends, the run has no list of these shards, so a repair would not check this one.
        piece.store.path("export", piece.whole.key).delete()
        raise
    ends = [piece.start, piece.stop]
    return joined(
        [each[slice(*np.searchsorted(each["number"].to_numpy(), ends))] for each in batches], EXAMPLES
    )
