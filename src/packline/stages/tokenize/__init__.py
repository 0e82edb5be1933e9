"""Tokenize: for each export shard, samples of ids with a trained flag per token."""

from dataclasses import dataclass, replace

import numpy as np

from packline.chat.batch import TrainOn
from packline.engines.base import Engine
from packline.model.samples import Kind, Samples
from packline.runs.manifests import ExportManifest, Manifest
from packline.runs.run import Run, find_or_build
from packline.runs.setup.frozen_tokenizer import load_encoder
from packline.stages.export.preflight import kinds_in, warn_of_settings
from packline.stages.tables import id_type, token_batch
from packline.stages.tokenize.encoding import tokenize_examples
from packline.storage.documents import checksum, digest, running_checksum
from packline.store.shards import Note, Shard, Store

LOGIC = 4


@dataclass(frozen=True)
class _Task:
    store: Store
    key: str
    examples: Shard
    tokenizer: str
    train_on: TrainOn


def tokenize(run: Run, engine: Engine) -> Manifest:
    exported = run.manifest("export", ExportManifest)
    warn_of_settings(run.recipe, kinds_in(exported))
    tokenizer, train_on = run.job.tokenizer.key, run.recipe.chat.train_on
    keys = [digest("tokenize", LOGIC, shard.identity, tokenizer, train_on) for shard in exported.shards]

    def build(missing: list[int]) -> list[Shard]:
        tasks = [_Task(run.store, keys[n], exported.shards[n], tokenizer, train_on) for n in missing]
        return engine.map("tokenize", _tokenize_shard, tasks)

    shards, built = find_or_build(run, "tokenize", keys, build, stage="tokenize")
    fingerprint = digest([shard.identity for shard in shards], exported.origins)
    return Manifest(fingerprint=fingerprint, shards=shards, built=built, reused=len(keys) - built)


def _tokenize_shard(task: _Task) -> Shard:
    encoder = load_encoder(task.store, task.tokenizer)
    parts, narrow = [], id_type(encoder.tokenizer.vocab_size)
    record_ids: list[str | None] = []
    notes: list[Note] = []
    # The key covers the tokenizer's files, but not the release of the library that reads them.
    ids_checksum = running_checksum()
    for batch in task.store.batches(task.examples):
        tokenized = tokenize_examples(encoder, batch, task.train_on, fill=True)
        ids = tokenized.samples.ids
        ids_checksum.update(ids.data)
        parts.append(replace(tokenized.samples, ids=ids.astype(narrow, copy=False)))
        record_ids += tokenized.record_ids
        notes += tokenized.notes
    # One batch, so that later stages can map the shard's tokens without joining them.
    samples = Samples.join(parts)
    outcome = digest(
        [ids_checksum.hexdigest(), *map(checksum, (samples.trained, samples.offsets, samples.lines))]
    )
    batch = token_batch(samples, record_ids)
    with task.store.writer("tokenize", task.key, batch.schema) as writer:
        writer.write(batch)
        for note in notes:
            writer.note(note)
        records = int(np.count_nonzero(samples.kinds != Kind.REJECTED))
        return writer.commit(records, tokens=len(samples.ids), outcome=outcome)
