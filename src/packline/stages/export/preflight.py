"""Check that the recipe suits the records that export found, before the later stages run."""

import logging
import math
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from packline.errors import PacklineError, Problem, RecipeError, Setting
from packline.model.example import PAIR_TASKS, Kind
from packline.model.reasons import BAD_ANSWER, UNUSED_FIELD
from packline.runs.manifests import ExportManifest, Origin
from packline.runs.packing import task_of, trainer_for
from packline.runs.run import Run
from packline.sources.columns import named_for
from packline.sources.where import exclusions
from packline.store.shards import Shard
from packline.trainers import TRAINERS, format_for
from packline.trainers.pairings import trainers_for, why_unfit
from packline.trainers.records import RecordTrainer

if TYPE_CHECKING:
    from packline.recipe import Recipe

log = logging.getLogger("packline")


def what_is_lost(recipe: "Recipe", kind: Kind) -> str | None:
    """Why the recipe's trainer or format can't take this kind of example, with a remedy. None if it can."""
    name, task = recipe.output.trainer, task_of(recipe, [kind])
    if (kind == Kind.PAIR) != (task in PAIR_TASKS):
        return (
            f"this is {'a' if kind == Kind.PAIR else 'no'} preference pair, but task is {task}. Change task."
        )
    if kind == Kind.PAIR and not TRAINERS[name].for_task(task):
        return (
            f"this is a preference pair, and the {name} trainer would learn its rejected reply. "
            f"Set output.trainer to {trainers_for(task)}."
        )
    if kind == Kind.PAIR and (problem := why_unfit(name, recipe.output.format, task, recipe.pack.multiple)):
        return f"this is a preference pair, and {problem}."
    if kind == Kind.TEXT or trainer_for(recipe, [kind]).keeps_mask:
        return None
    what = {Kind.PAIR: "preference pair", Kind.SEGMENTS: "text in segments"}.get(kind, "chat")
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
    """Fail on what would spoil training, even if few records show it or `max_rejected` allows it."""
    by_source: dict[int, list[tuple[Shard, Origin]]] = {}
    for shard, origin in zip(exported.shards, exported.origins, strict=True):
        by_source.setdefault(run.source_of(origin), []).append((shard, origin))
    for number, own in by_source.items():
        shards = [shard for shard, _ in own]
        kept = sum(shard.records for shard in shards)
        if any(BAD_ANSWER in shard.notes for shard in shards):
            raise PacklineError(first_note(run, own, BAD_ANSWER))
        doubtful = sum(shard.notes.get(UNUSED_FIELD, 0) for shard in shards)
        if stop := why_fields_stop(doubtful, kept, run.recipe.max_rejected):
            raise PacklineError(first_note(run, own, UNUSED_FIELD), (*stop, " Nothing was published."))
        columns = run.job.rules[number].columns
        named = [(f"columns.{field}", column) for field in columns for column in named_for(columns, field)]
        named += [("where", column) for column in exclusions(run.job.rules[number].where)]
        for setting, column in named:
            if kept and all(column in shard.unseen for shard in shards):
                key, remedy = f"sources[{number}].{setting}", "Check its spelling, or remove it."
                raise RecipeError(Problem(f"no record has {column!r}.", remedy, key=key, field=column))
        _warn_of_idle_exclusions(run, number, shards)
        file = run.job.inputs[own[0][1].input].path
        check_prompts(sum(shard.unprompted for shard in shards), kept, file)
        trainer = trainer_for(run.recipe, ())
        truths = sum(shard.truths for shard in shards)
        if truths or (kept and isinstance(trainer, RecordTrainer) and trainer.needs_truth):
            check_truths(truths, kept, file)
    for column in run.recipe.output.kept:
        if any(shard.records for shard in exported.shards) and all(
            column in each.unseen for each in exported.shards
        ):
            remedy = "Check its spelling, or remove it."
            raise RecipeError(Problem(f"no record has {column!r}.", remedy, key="output.keep", field=column))


def _warn_of_idle_exclusions(run: Run, source: int, shards: list[Shard]) -> None:
    met = {each for shard in shards for each in shard.excluded}
    for column, values in exclusions(run.job.rules[source].where).items():
        if idle := [each for n, each in enumerate(values) if each is not None and (column, n) not in met]:
            shown = run.redacted(", ".join(f"{each!r:.60}" for each in idle[:3]))
            more = f" and {len(idle) - 3:,} more" * (len(idle) > 3)
            log.warning(
                f"sources[{source}].where: no record's {column!r} is {shown}{more}, so that excludes "
                "nothing. Check the spelling and the case."
            )


def check_truths(truths: int, prompts: int, file: str) -> None:
    if not truths:
        remedy = "Name its column in the source's `columns`, as `ground_truth`."
        raise PacklineError(Problem("no prompt in this source has a ground truth.", remedy, file=file))
    if truths < prompts:
        log.warning(
            f"{file}: {prompts - truths:,} of {prompts:,} prompts in this source have no ground truth."
        )


def first_note(run: Run, shards: Iterable[tuple[Shard, Origin]], reason: str) -> Problem:
    shard, origin = next(each for each in shards if reason in each[0].notes)
    note = next(note for note in run.store.notes(shard) if note.reason == reason)
    file, line = run.place(origin, note.line)
    return Problem(note.message, file=file, line=line)


def why_fields_stop(doubtful: int, kept: int, max_rejected: float) -> tuple[str | Setting, ...]:
    """Why a source with this many `unused_field` rejects must stop. Empty if they are few enough."""
    if doubtful <= min(max_rejected, 0.5) * (doubtful + kept):
        return ()
    counted = f"{doubtful:,} of {doubtful + kept:,} records in this source have such a field."
    if doubtful > kept:
        return (counted,)
    share = math.ceil(100 * doubtful / (doubtful + kept)) / 100
    return counted, " To go on without those records, set ", Setting("max_rejected"), f" to {share:g}."


def check_prompts(unprompted: int, kept: int, file: str) -> None:
    if unprompted and unprompted == kept:
        remedy = (
            "Name the column that holds the prompt in the source's `columns`. To train on the replies alone, "
            "name their column as `text`."
        )
        raise PacklineError(Problem("every prompt in this source is empty.", remedy, file=file))
    if unprompted:
        log.warning(f"{file}: {unprompted:,} of {kept:,} chats in this source have an empty prompt.")


def check_kinds(run: Run, exported: ExportManifest) -> None:
    kinds, recipe = run.kinds, run.recipe

    def first(kind: Kind, text: str) -> Problem:
        shard, origin = next(
            each for each in zip(exported.shards, exported.origins, strict=True) if kind in each[0].kinds
        )
        file, line = run.place(
            origin, _first_line(run, shard, lambda batch: pc.equal(batch["kind"], int(kind)))
        )
        return Problem(text, file=file, line=line)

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
    trainer = trainer_for(recipe, run.kinds)
    writes_label = trainer.writes_label
    for shard, origin in zip(exported.shards, exported.origins, strict=True):
        if writes_label and shard.labelled < shard.records:
            problem = (
                f"some records have no label, and the {recipe.output.trainer} trainer writes one for each."
            )
            remedy = "Give the source a schema that labels every record, or choose another trainer."
        elif shard.labelled and not writes_label and trainer.tokenized:
            problem = (
                f"its schema gives records a label, and the {recipe.output.trainer} trainer would drop it."
            )
            remedy = "Choose a trainer that writes labels, or a schema that gives none."
        else:
            continue
        file, _ = run.place(
            origin, _first_line(run, shard, lambda batch: pc.equal(batch["label"].is_null(), writes_label))
        )
        raise RecipeError(Problem(problem, remedy, file=file))


def _first_line(run: Run, shard: Shard, matches: Callable[[pa.RecordBatch], pa.BooleanArray]) -> int:
    return next(
        int(line)
        for batch in run.store.batches(shard)
        for line in batch["line"].filter(matches(batch)).to_pylist()
    )
