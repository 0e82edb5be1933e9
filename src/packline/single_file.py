"""Run a recipe into one row file instead of a version, as `packline yizhao` does."""

import logging
from pathlib import Path

from packline.errors import RecipeError
from packline.formats import FORMATS
from packline.model.splits import TRAIN
from packline.output.read_back import WrittenFile
from packline.output.version import RecordCounts
from packline.pipeline import begin, open_engine, run_stage, stages_before
from packline.recipe.settings import Recipe, path_in
from packline.runs.accounts.ledger import REJECTS, Ledger
from packline.runs.manifests import PackManifest
from packline.runs.run import Run
from packline.stages.verify import check_new_file
from packline.stages.write import token_shards
from packline.stages.write.description import layout_of
from packline.stages.write.file_plan import RowRange
from packline.stages.write.row_file import FileTask, write_file
from packline.storage import place_of
from packline.storage.base import Place
from packline.store.shards import Shard
from packline.trainers import format_for
from packline.trainers.base import Tally

log = logging.getLogger("packline")


def run_to_file(recipe: Recipe, target: Path) -> tuple[RecordCounts, Tally, Place]:
    """Write the training split to `target`. Returns the record and row counts, and the rejects' location.

    The recipe's store must be on the same disk as `target`.
    """
    run = begin(recipe, None)
    sources = [Path(file.path) for file in run.job.inputs]
    sources += [path_in(recipe, recipe.tokenizer.path)] if recipe.tokenizer else []
    companions = FORMATS[format_for(recipe.output.trainer, recipe.output.format)].companions(target.name)
    for path in (target, *map(target.with_name, companions)):
        if path.exists() and any(map(path.samefile, sources)):
            raise RecipeError(
                f"Writing {target} would overwrite {path}, which is an input. Choose another name."
            )
    with open_engine(run) as engine:
        for stage in stages_before("write"):
            run_stage(stage, run, engine)
    packed = run.manifest("pack", PackManifest)
    folder = run.store.root / "file"
    groups = _training_groups(run, packed)
    log.info(f"write: {sum(group.rows for group in groups):,} rows")
    ranges, layout = [RowRange(group, 0, group.rows) for group in groups], layout_of(run, packed)
    written = write_file(FileTask(run.store, ranges, layout, folder, target.name, 0, token_shards(run)))
    check_new_file(run.store, WrittenFile(folder, written, layout))
    # Two files can't be swapped at once, so the old index is deleted first. A file with no index fails to
    # open, whereas a file with an old index would be misread.
    for companion in written.companions:
        target.with_name(companion.name).unlink(missing_ok=True)
    for stored in [written.file, *written.companions]:
        (folder / stored.name).move_to(place_of(target.with_name(stored.name)))
    return Ledger(run, packed.limits).records, written.tally, run.folder / REJECTS


def _training_groups(run: Run, packed: PackManifest) -> list[Shard]:
    """The training split's groups. Other splits are left out, since everything in the file is trained on."""
    splits = [run.job.splits[number] for number in packed.splits]
    if held_out := " and ".join(sorted(set(splits) - {TRAIN})):
        log.warning(f"The records of the {held_out} split are not in the output, which is for training.")
    return [group for group, split in zip(packed.shards, splits, strict=True) if split == TRAIN]
