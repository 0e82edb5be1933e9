"""Check that the recipe suits the records that export found, before any is tokenized."""

import logging

from packline.errors import PacklineError, RecipeError
from packline.packing.samples import Kind
from packline.sources.chats import BAD_ANSWER
from packline.stages.manifests import ExportManifest
from packline.stages.run import Run

log = logging.getLogger("packline")


def kinds_in(exported: ExportManifest) -> set[Kind]:
    return {Kind(kind) for shard in exported.shards for kind in shard.kinds}


def check_sources(run: Run, exported: ExportManifest) -> None:
    """Stop at what would otherwise go on to train the wrong thing."""
    seen: dict[int, set[str]] = {}
    for shard, origin in zip(exported.shards, exported.origins, strict=True):
        file = run.job.inputs[origin.input]
        if BAD_ANSWER in shard.notes:
            note = next(note for note in run.store.notes(shard) if note.reason == BAD_ANSWER)
            raise PacklineError(f"{file.path}, line {origin.first_line + note.line}: {note.message}")
        if shard.records:
            seen.setdefault(file.source, set()).update(shard.columns)
    for number, columns in seen.items():
        for field, column in run.job.rules[number].columns.items():
            if column and column not in columns:
                raise RecipeError(
                    f"sources[{number}].columns.{field}: no record has {column!r}. Check its spelling, "
                    "or remove it."
                )


def check_kinds(run: Run, exported: ExportManifest) -> None:
    kinds, recipe = kinds_in(exported), run.recipe

    def first(kind: Kind) -> str:
        shard, origin = next(
            each for each in zip(exported.shards, exported.origins, strict=True) if kind in each[0].kinds
        )
        line = next(
            batch["line"][index].as_py()
            for batch in run.store.batches(shard)
            if (index := batch["kind"].index(int(kind)).as_py()) >= 0
        )
        return f"{run.job.inputs[origin.input].path}, line {origin.first_line + line}"

    for kind in sorted(kinds):
        if problem := run.job.tokenizer.lacks.get(kind):
            raise RecipeError(f"{first(kind)}: {problem}")
    if Kind.CHOSEN in kinds and (others := kinds - {Kind.CHOSEN, Kind.REJECTED}):
        raise PacklineError(
            f"{first(Kind.CHOSEN)} is a preference pair, but {first(min(others))} is not, and a trainer "
            "could not tell their samples apart. Give each kind its own recipe, or set `schema` on the "
            "source to reject the other kind."
        )
    if Kind.CHOSEN in kinds and not run.trainer.takes_pairs:
        raise RecipeError(
            f"{first(Kind.CHOSEN)} is a preference pair, and the {recipe.output.trainer} trainer would "
            "learn its rejected reply. Set output.trainer to generic."
        )
    if kinds and Kind.TEXT not in kinds and recipe.pack.strategy == "concat":
        log.warning("pack.strategy: concat cuts only text between rows. Chats stay whole, as under in_order.")
