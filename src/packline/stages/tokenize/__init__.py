"""Tokenize: turn each export shard into samples, which are token ids with a loss mask."""

from dataclasses import dataclass

import numpy as np

from packline.engines.base import Engine
from packline.model.example import TrainOn
from packline.model.samples import Samples
from packline.runs.manifests import ExportManifest, Manifest
from packline.runs.run import Run, find_or_build
from packline.runs.setup.frozen_tokenizer import load_encoder
from packline.stages.export.preflight import warn_of_settings
from packline.stages.tokenize.encoding import tokenize_examples
from packline.storage.documents import checksum, digest, running_checksum
from packline.store.shards import Shard, Store

LOGIC = 5


@dataclass(frozen=True)
class _Task:
    store: Store
    key: str
    examples: Shard
    tokenizer: str
    train_on: TrainOn


def tokenize(run: Run, engine: Engine) -> Manifest:
    exported = run.manifest("export", ExportManifest)
    warn_of_settings(run.recipe, run.kinds)
    tokenizer, train_on = run.job.tokenizer.key, run.recipe.chat.train_on
    for name, value in run.job.tokenizer.settings.items():
        run.depends_on(value, name)
    settings = tokenizer, run.depends_on(train_on, "chat.train_on")
    keys = [digest("tokenize", LOGIC, shard.identity, settings) for shard in exported.shards]

    def build(missing: list[int]) -> list[Shard]:
        tasks = [_Task(run.store, keys[n], exported.shards[n], tokenizer, train_on) for n in missing]
        return engine.map("tokenize", _tokenize_shard, tasks)

    shards, built = find_or_build(run, "tokenize", keys, build, stage="tokenize")
    fingerprint = digest([shard.identity for shard in shards], exported.origins)
    return Manifest(fingerprint=fingerprint, shards=shards, built=built, reused=len(keys) - built)


def _tokenize_shard(task: _Task) -> Shard:
    encoder = load_encoder(task.store, task.tokenizer)
    # Tokens are copied several times on their way to a file, so they are kept in few bytes.
    narrow = np.uint16 if encoder.tokenizer.vocab_size <= 1 << 16 else np.int32
    parts, notes = [], []
    # The key covers the tokenizer's files, but not the release of the library that reads them.
    ids_checksum = running_checksum()
    for examples in task.store.batches(task.examples):
        some, own_notes = tokenize_examples(encoder, examples, task.train_on, fill=True)
        ids_checksum.update(some.ids.data)
        parts.append(some.with_tokens(ids=some.ids.astype(narrow, copy=False)))
        notes += own_notes
    # Write one batch, so that later stages can memory-map the shard's tokens without joining them.
    samples = Samples.join(parts)
    outcome = digest(
        ids_checksum.hexdigest(), *map(checksum, (samples.trained, samples.offsets, samples["line"]))
    )
    batch = samples.to_batch()
    with task.store.writer("tokenize", task.key, batch.schema) as writer:
        writer.write(batch)
        for note in notes:
            writer.note(note)
        return writer.commit(samples.record_count, tokens=len(samples.ids), outcome=outcome)
