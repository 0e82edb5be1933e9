"""Check that the recipe suits the records that export found, before any is tokenized."""

import logging
from collections.abc import Collection
from typing import TYPE_CHECKING

from packline.errors import PacklineError, RecipeError
from packline.model.reasons import BAD_ANSWER
from packline.model.samples import Kind
from packline.runs.manifests import ExportManifest
from packline.runs.run import Run
from packline.trainers import PAIR_TRAINERS, TRAINERS, trainer_in_format
from packline.trainers.base import Trainer

if TYPE_CHECKING:
    from packline.recipe import Recipe

log = logging.getLogger("packline")


def kinds_in(exported: ExportManifest) -> set[Kind]:
    return {Kind(kind) for shard in exported.shards for kind in shard.kinds}


def trainer_for(recipe: "Recipe", kinds: Collection[Kind]) -> Trainer:
    return trainer_in_format(recipe.output.trainer, recipe.output.format, pairs=Kind.CHOSEN in kinds)


def what_is_lost(recipe: "Recipe", kind: Kind) -> str | None:
    """Why the recipe's trainer and format can't take this kind of record, and what can."""
    name = recipe.output.trainer
    if kind == Kind.CHOSEN and name not in PAIR_TRAINERS:
        return (
            f"this is a preference pair, and the {name} trainer would learn its rejected reply. "
            f"Set output.trainer to {' or '.join(PAIR_TRAINERS)}."
        )
    if kind == Kind.TEXT or trainer_for(recipe, [kind]).keeps_mask:
        return None
    what = "chat" if kind == Kind.CHAT else "preference pair"
    culprit, remedy = (
        ("format", f"Remove output.format, to get the {name} trainer's own.")
        if TRAINERS[name].keeps_mask
        else ("trainer", "For chats, set output.trainer to megatron_bridge.")
    )
    return (
        f"this is a {what}, but the megatron {culprit} stores tokens alone, which is enough only for plain "
        f"text. The loss mask and the boundaries of samples would be lost. {remedy}"
    )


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
    for kind in sorted(kinds):
        if problem := what_is_lost(recipe, kind):
            raise RecipeError(f"{first(kind)}: {problem}")


def warn_of_settings(recipe: "Recipe", kinds: Collection[Kind]) -> None:
    trainer = trainer_for(recipe, kinds)
    if trainer.whole_documents and recipe.pack.length:
        log.warning("The megatron trainer stores whole documents, so pack.length and strategy play no part.")
    if trainer.packs and not trainer.keeps_mask:
        log.warning(
            "The megatron format stores each row as one sequence, so no end token marks where a text is cut "
            "between rows. For whole documents, set output.trainer to megatron."
        )
    if kinds and Kind.TEXT not in kinds and recipe.pack.strategy == "concat" and trainer.packs:
        log.warning("pack.strategy: concat cuts only text between rows. Chats stay whole, as under in_order.")
