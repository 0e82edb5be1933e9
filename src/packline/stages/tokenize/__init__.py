"""Tokenize: turn each export shard into samples, which are token ids with a loss mask."""

from dataclasses import dataclass

import numpy as np

from packline.chat.encoder import Meant
from packline.engines.base import Engine
from packline.model.example import Kind, Task, TrainOn
from packline.model.reasons import TYPED_CONTROL
from packline.model.samples import Samples
from packline.runs.manifests import ExportManifest, Manifest
from packline.runs.run import Run, find_or_build, limit_for
from packline.runs.setup.frozen_tokenizer import load_encoder
from packline.stages.export.preflight import first_note, warn_of_settings
from packline.stages.tokenize.encoding import tokenize_examples
from packline.stages.tokenize.special_tokens import is_mostly_typed, meant_by, mostly_typed, typed_tokens
from packline.storage.documents import checksum, digest, running_checksum
from packline.store.shards import Shard, Store

LOGIC = 8

_SHARDS_SEARCHED = 4  # for the tokens that an error names


@dataclass(frozen=True)
class _Task:
    store: Store
    key: str
    key_with_length: str  # for a shard with a long chat that was rendered only as far as a row reaches
    row_length: int
    examples: Shard
    tokenizer: str
    train_on: TrainOn
    meant: Meant
    task: Task | None  # the key needs no more than the export shard's, which covers `kto` and `rl`


def tokenize(run: Run, engine: Engine) -> Manifest:
    exported = run.manifest("export", ExportManifest)
    warn_of_settings(run.recipe, run.kinds)
    tokenizer, train_on = run.job.tokenizer.key, run.recipe.chat.train_on
    for name, value in run.job.tokenizer.settings.items():
        run.depends_on(value, name)
    settings = tokenizer, run.depends_on(train_on, "chat.train_on")
    by_source = [
        run.depends_on(meant_by(source), f"sources[{number}].special_tokens")
        for number, source in enumerate(run.recipe.sources)
    ]
    sources = [run.job.inputs[origin.input].source for origin in exported.origins]
    keys = [
        digest("tokenize", LOGIC, shard.identity, settings, by_source[source])
        for shard, source in zip(exported.shards, sources, strict=True)
    ]

    row_length = limit_for(run.recipe, run.kinds).length
    keys_with_length = [digest(key, row_length) for key in keys]

    def build(missing: list[int]) -> list[Shard]:
        tasks = [
            _Task(
                run.store,
                keys[n],
                keys_with_length[n],
                row_length,
                exported.shards[n],
                tokenizer,
                train_on,
                meant_by(run.recipe.sources[sources[n]]),
                run.recipe.task,
            )
            for n in missing
        ]
        return engine.map("tokenize", _tokenize_shard, tasks)

    shards, built = find_or_build(
        run, "tokenize", keys, build, stage="tokenize", second_keys=keys_with_length
    )
    if any(shard.key != key for shard, key in zip(shards, keys, strict=True)):
        run.depends_on(row_length, "pack.length")
    for source in sorted(set(sources)):
        _check_typed(
            run, source, exported, {n: each for n, each in enumerate(shards) if sources[n] == source}
        )
    fingerprint = digest([shard.identity for shard in shards], exported.origins)
    return Manifest(fingerprint=fingerprint, shards=shards, built=built, reused=len(keys) - built)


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
        )


def _tokenize_shard(task: _Task) -> Shard:
    encoder = load_encoder(task.store, task.tokenizer) if task.tokenizer else None
    # Tokens are copied several times on their way to a file, so they are kept in few bytes.
    narrow = np.int32 if encoder and encoder.tokenizer.vocab_size > 1 << 16 else np.uint16
    parts, notes, key = [], [], task.key
    # The key covers the tokenizer's files, but not the release of the library that reads them.
    ids_checksum = running_checksum()
    for examples in task.store.batches(task.examples):
        some, own_notes, used_length = tokenize_examples(
            encoder,
            examples,
            task.train_on,
            task.meant,
            fill=True,
            row_length=task.row_length,
            task=task.task,
        )
        key = task.key_with_length if used_length else key
        ids_checksum.update(some.ids.data)
        parts.append(some.with_tokens(ids=some.ids.astype(narrow, copy=False)))
        notes += own_notes
    # Write one batch, so that later stages can memory-map the shard's tokens without joining them.
    samples = Samples.join(parts)
    outcome = digest(
        ids_checksum.hexdigest(), *map(checksum, (samples.trained, samples.offsets, samples["number"]))
    )
    batch = samples.to_batch()
    with task.store.writer("tokenize", key, batch.schema) as writer:
        writer.write(batch)
        for note in notes:
            writer.note(note)
        return writer.commit(samples.record_count, tokens=len(samples.ids), outcome=outcome)
