"""Check that the recipe suits the records that export found, before any is tokenized."""

import logging
from collections.abc import Collection
from typing import TYPE_CHECKING

from packline.errors import PacklineError, Problem, RecipeError
from packline.model.example import Kind
from packline.model.reasons import BAD_ANSWER
from packline.runs.manifests import ExportManifest
from packline.runs.run import Run, trainer_for
from packline.trainers import TRAINERS, format_for

if TYPE_CHECKING:
    from packline.recipe import Recipe

log = logging.getLogger("packline")


def what_is_lost(recipe: "Recipe", kind: Kind) -> str | None:
    """Why the recipe's trainer or format can't take this kind of example, with a remedy. None if it can."""
    name = recipe.output.trainer
    if kind == Kind.PAIR and not TRAINERS[name].for_pairs:
        fitting = [each for each, trainer in TRAINERS.built_in.items() if trainer.for_pairs]
        return (
            f"this is a preference pair, and the {name} trainer would learn its rejected reply. "
            f"Set output.trainer to {' or '.join(fitting)}."
        )
    if kind == Kind.TEXT or trainer_for(recipe, [kind]).keeps_mask:
        return None
    what = "chat" if kind == Kind.CHAT else "preference pair"
    culprit, remedy = (
        (
            f"{format_for(name, recipe.output.format)} format",
            f"Remove output.format, to get the {name} trainer's own.",
        )
        if TRAINERS[name].keeps_mask
        else (f"{name} trainer", "For chats, set output.trainer to megatron_bridge.")
    )
    return (
        f"this is a {what}, but the {culprit} stores tokens alone, which is enough only for plain "
        f"text. The loss mask and the boundaries of samples would be lost. {remedy}"
    )


def check_sources(run: Run, exported: ExportManifest) -> None:
    """Fail on an answer marked as bad, or a column that no record has. Either would spoil training."""
    seen: dict[int, set[str]] = {}
    for shard, origin in zip(exported.shards, exported.origins, strict=True):
        file = run.job.inputs[origin.input]
        if BAD_ANSWER in shard.notes:
            note = next(note for note in run.store.notes(shard) if note.reason == BAD_ANSWER)
            raise PacklineError(Problem(note.message, file=file.path, line=origin.first_line + note.line))
        if shard.records:
            seen.setdefault(file.source, set()).update(shard.columns)
    for number, columns in seen.items():
        for field, column in run.job.rules[number].columns.items():
            if column and column not in columns:
                key, remedy = f"sources[{number}].columns.{field}", "Check its spelling, or remove it."
                raise RecipeError(Problem(f"no record has {column!r}.", remedy, key=key, field=column))


def check_kinds(run: Run, exported: ExportManifest) -> None:
    kinds, recipe = run.kinds, run.recipe

    def first(kind: Kind, text: str) -> Problem:
        shard, origin = next(
            each for each in zip(exported.shards, exported.origins, strict=True) if kind in each[0].kinds
        )
        line = next(
            batch["line"][index].as_py()
            for batch in run.store.batches(shard)
            if (index := batch["kind"].index(int(kind)).as_py()) >= 0
        )
        return Problem(text, file=run.job.inputs[origin.input].path, line=origin.first_line + line)

    for kind in sorted(kinds):
        if problem := run.job.tokenizer.lacks.get(kind):
            raise RecipeError(first(kind, problem))
    if Kind.PAIR in kinds and (others := kinds - {Kind.PAIR}):
        pair, other = (first(kind, "").sentence() for kind in (Kind.PAIR, min(others)))
        raise PacklineError(
            f"{pair} is a preference pair, but {other} is not, and a trainer could not tell their samples "
            "apart. Give each kind its own recipe, or set `schema` on the source to reject the other kind."
        )
    for kind in sorted(kinds):
        if problem := what_is_lost(recipe, kind):
            raise RecipeError(first(kind, problem))


def check_labels(run: Run, exported: ExportManifest) -> None:
    recipe = run.recipe
    writes_label = trainer_for(recipe, run.kinds).writes_label
    for shard, origin in zip(exported.shards, exported.origins, strict=True):
        if writes_label and shard.labelled < shard.records:
            problem = (
                f"some records have no label, and the {recipe.output.trainer} trainer writes one for each."
            )
            remedy = "Give the source a schema that labels every record, or choose another trainer."
            raise RecipeError(Problem(problem, remedy, file=run.job.inputs[origin.input].path))
        if shard.labelled and not writes_label:
            problem = (
                f"its schema gives records a label, and the {recipe.output.trainer} trainer would drop it."
            )
            remedy = "Choose a trainer that writes labels, or a schema that gives none."
            raise RecipeError(Problem(problem, remedy, file=run.job.inputs[origin.input].path))


def warn_of_settings(recipe: "Recipe", kinds: Collection[Kind]) -> None:
    trainer = trainer_for(recipe, kinds)
    if trainer.whole_documents and recipe.pack.length:
        name = recipe.output.trainer
        log.warning(f"The {name} trainer stores whole documents, so pack.length and strategy play no part.")
    if trainer.packs and not trainer.keeps_mask:
        log.warning(
            "The megatron format stores each row as one sequence, so no end token marks where a text is cut "
            "between rows. For whole documents, set output.trainer to megatron."
        )
    if kinds and Kind.TEXT not in kinds and recipe.pack.strategy == "concat" and trainer.packs:
        log.warning("pack.strategy: concat cuts only text between rows. Chats stay whole, as under in_order.")
