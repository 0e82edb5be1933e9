"""Tokenize: for each export shard, samples of ids with a trained flag per token."""

import logging
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa

from packline.chat.encoder import FillingDiffers, TrainOn
from packline.chat.template import Chat
from packline.engines.base import Engine
from packline.packing.samples import offsets_of
from packline.stages.frozen_tokenizer import load_encoder
from packline.stages.manifests import ExportManifest, Manifest
from packline.stages.run import Run, find_or_build
from packline.stages.tables import TOKENS, token_columns
from packline.store.files import digest
from packline.store.shards import Note, Shard, Store

LOGIC = 1

log = logging.getLogger("packline")


@dataclass(frozen=True)
class _Task:
    store: Store
    key: str
    examples: Shard
    tokenizer: Shard
    train_on: TrainOn
    fill: bool


def tokenize(run: Run, engine: Engine) -> Manifest:
    try:
        return _tokenize(run, engine, fill=True)
    except FillingDiffers:
        # Other shards may hold the same kind of chat, unnoticed, so all of them are made again.
        log.warning(
            "The chat template treats some contents specially, so every chat is rendered. That is slower."
        )
        return _tokenize(run, engine, fill=False)


def _tokenize(run: Run, engine: Engine, fill: bool) -> Manifest:
    exported = run.manifest("export", ExportManifest)
    tokenizer, train_on = run.job.tokenizer.shard, run.recipe.chat.train_on
    keys = [digest("tokenize", LOGIC, shard.key, tokenizer.key, train_on, fill) for shard in exported.shards]

    def build(missing: list[int]) -> list[Shard]:
        tasks = [_Task(run.store, keys[n], exported.shards[n], tokenizer, train_on, fill) for n in missing]
        return engine.map("tokenize", _tokenize_shard, tasks)

    shards, built = find_or_build(run.store, "tokenize", keys, build)
    return Manifest(
        fingerprint=digest(keys, exported.origins), shards=shards, built=built, reused=len(keys) - built
    )


def _tokenize_shard(task: _Task) -> Shard:
    encoder = load_encoder(task.store, task.tokenizer)
    lines: list[int] = []
    record_ids: list[str | None] = []
    parts = [encoder.encode([])]
    with task.store.writer("tokenize", task.key, TOKENS) as writer:
        for batch in task.store.batches(task.examples):
            parts.append(encoder.encode(_chats(batch), task.train_on, fill=task.fill))
            origins = zip(batch["line"].to_pylist(), batch["id"].to_pylist(), strict=True)
            for index, (line, record_id) in enumerate(origins):
                if error := parts[-1].rejected.get(index):
                    writer.note(Note(line, record_id, error.reason, error.message))
                else:
                    lines.append(line)
                    record_ids.append(record_id)
        # One batch, so that later stages can map the shard's tokens without joining them.
        ids = np.concatenate([part.ids for part in parts])
        trained = np.concatenate([part.trained for part in parts])
        offsets = offsets_of(np.concatenate([part.lengths for part in parts]))
        writer.write(
            pa.record_batch([lines, record_ids, *token_columns(ids, trained, offsets)], schema=TOKENS)
        )
        return writer.commit(len(lines), tokens=len(ids))


def _chats(batch: pa.RecordBatch) -> list[Chat]:
    messages = batch["messages"]
    roles = tuple(messages.values.field("role").to_pylist())
    contents = messages.values.field("content").to_pylist()
    return [
        Chat(roles[start:end], contents[start:end]) for start, end in pairwise(messages.offsets.to_pylist())
    ]
