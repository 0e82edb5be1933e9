"""Tokenize: turn each shard of examples into samples, which are token ids with a loss mask."""

from dataclasses import replace
from functools import partial

from packline.engines.base import Engine
from packline.model.example import Kind
from packline.model.reasons import TYPED_CONTROL
from packline.runs.manifests import CurateManifest, ExportManifest, Manifest
from packline.runs.packing import limit_for, warn_of_mixing, warn_of_settings
from packline.runs.run import Run, find_or_build
from packline.runs.setup.frozen_tokenizer import load_encoder
from packline.stages.export.preflight import first_note, what_is_lost
from packline.stages.export.shards import NextStage
from packline.stages.tokenize.shards import TokenSettings, TokenTask, tokenize_early, tokenize_shard
from packline.stages.tokenize.special_tokens import is_mostly_typed, meant_by, mostly_typed, typed_tokens
from packline.storage.documents import digest
from packline.store.filtered import leaving_out
from packline.store.shards import Shard

_SHARDS_SEARCHED = 4  # for the tokens that an error names


def tokenize(run: Run, engine: Engine) -> Manifest:
    exported = run.manifest("export", ExportManifest)
    warn_of_settings(run.recipe, run.kinds)
    warn_of_mixing(run)
    sources = [run.source_of(origin) for origin in exported.origins]
    dropping = leaving_out(run.manifest("curate", CurateManifest).filtered)
    row_length = limit_for(run.recipe, run.kinds).length
    settings = _settings(run, row_length)
    tasks = [
        TokenTask(settings[source], shard, dropping.get(n))
        for n, (shard, source) in enumerate(zip(run.examples, sources, strict=True))
    ]
    run.depends_on([each.outcome for each in dropping.values()], "what the filters keep")
    run.depends_on(run.recipe.curate.redact, "curate.redact")
    if dropping:
        run.lease.hold("subsets", [task.whole_key for task in tasks])
    keys = [task.key for task in tasks]
    tokenized = {keys[n] for n in exported.tokenized}

    def build(missing: list[int]) -> list[Shard]:
        made = engine.map("tokenize", tokenize_shard, [tasks[n] for n in missing])
        tokenized.update(keys[n] for n, (_, is_new) in zip(missing, made, strict=True) if is_new)
        return [shard for shard, _ in made]

    with_length = [task.with_length(task.key) for task in tasks]
    shards, _ = find_or_build(run, "tokenize", keys, build, stage="tokenize", second_keys=with_length)
    built = sum(key in tokenized for key in keys)  # a shard that is pieced from others counts as reused
    if any(shard.key != key for shard, key in zip(shards, keys, strict=True)):
        run.depends_on(row_length, "pack.length")
    for source in sorted(set(sources)):
        _check_typed(
            run, source, exported, {n: each for n, each in enumerate(shards) if sources[n] == source}
        )
    fingerprint = digest([shard.identity for shard in shards], exported.origins)
    return Manifest(fingerprint=fingerprint, shards=shards, built=built, reused=len(keys) - built)


def _settings(run: Run, row_length: int) -> list[TokenSettings]:
    """The settings for each source."""
    tokenizer, train_on = run.job.tokenizer.key, run.recipe.chat.train_on
    for name, value in run.job.tokenizer.settings.items():
        run.depends_on(value, name)
    shared = tokenizer, run.depends_on(train_on, "chat.train_on")
    return [
        TokenSettings(
            run.store,
            digest(shared, run.depends_on(meant_by(source), f"sources[{number}].special_tokens")),
            row_length,
            tokenizer,
            train_on,
            meant_by(source),
            run.recipe.task,
            reuse="tokenize" not in run.job.rebuild,
        )
        for number, source in enumerate(run.recipe.sources)
    ]


def in_exports_pass(run: Run) -> dict[int, NextStage]:
    """For each source, a function with which export tokenizes a shard whose examples are still in memory.

    The stage then finds that shard of tokens in the store. Empty if filters or redaction come first, if
    tokenize runs in another task or on another engine, or if it must be rebuilt.
    """
    curate = run.recipe.curate
    if "tokenize" not in run.stages or "tokenize" in run.job.rebuild or curate.filters or curate.redact:
        return {}
    run.lease.hold("tokenize", None)  # the keys are not known yet
    usable = {
        kind for kind in Kind if kind not in run.job.tokenizer.lacks and not what_is_lost(run.recipe, kind)
    }
    # The settings count as this stage's, and not as export's.
    settings = _settings(replace(run, settings_used={}), limit_for(run.recipe, ()).length)
    return {number: partial(tokenize_early, each, usable) for number, each in enumerate(settings)}


def _check_typed(run: Run, source: int, exported: ExportManifest, shards: dict[int, Shard]) -> None:
    """Stop if most of a source's records type special tokens. `shards` are the source's, by position."""
    typing = {n: count for n, shard in shards.items() if (count := shard.notes.get(TYPED_CONTROL))}
    count, records = sum(typing.values()), sum(shard.records for shard in shards.values())
    if is_mostly_typed(run.recipe.sources[source], count, records):
        first = min(typing)
        note = first_note(run, [(shards[first], exported.origins[first])], TYPED_CONTROL)
        encoder = load_encoder(run.store, run.job.tokenizer.key)
        batches = (
            batch for n in list(typing)[:_SHARDS_SEARCHED] for batch in run.store.batches(exported.shards[n])
        )
        raise mostly_typed(
            count,
            records,
            typed_tokens(encoder, batches),
            note.file,
            note.line,
            are_chats=Kind.CHAT in exported.shards[first].kinds,
            of_images=encoder.image_tokens,
        )
