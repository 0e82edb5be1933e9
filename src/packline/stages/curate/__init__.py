"""Curate: for each export shard, a mask that gives each record's split, or says why it is left out."""

import json
import logging
from contextlib import closing

import numpy as np
import pyarrow as pa

from packline.curation.leaks import CLEAN
from packline.engines.base import Engine
from packline.packing.samples import TRAIN
from packline.stages.curate.duplicates import find_duplicates
from packline.stages.curate.parts import PINNED, TRAINED, UNUSED, Part
from packline.stages.curate.reasons import CONTAMINATED, DUPLICATE
from packline.stages.curate.relay import Relay
from packline.stages.curate.traits import asked_of, traits_key, traits_of
from packline.stages.manifests import ExportManifest, Manifest
from packline.stages.run import Run, find_or_build
from packline.stages.tables import LEFT_OUT, MASK
from packline.store.files import digest
from packline.store.shards import Note, Shard

LOGIC = 1

log = logging.getLogger("packline")


def curate(run: Run, engine: Engine) -> Manifest:
    settings = run.recipe.curate
    if settings.split_by and not settings.held_out:
        log.warning("curate.split_by plays no part without curate.splits.")
    if not (settings.dedup or settings.decontaminate or len(run.job.splits) > 1):
        return Manifest(fingerprint=digest(), built=0, reused=0)
    exported = run.manifest("export", ExportManifest)
    asked = [asked_of(run, file) for file in run.job.inputs]
    work = [
        (shard, asked[origin.input]) for shard, origin in zip(exported.shards, exported.origins, strict=True)
    ]
    own = [traits_key(*each) for each in work]
    # Whether a record is a duplicate depends on all the others.
    claims = [_claim(run, run.job.inputs[origin.input].source) for origin in exported.origins]
    everything = digest(own, claims)
    keys = [digest("mask", LOGIC, (everything, n) if settings.dedup else key) for n, key in enumerate(own)]
    run.lease.hold("traits", own)

    def build(missing: list[int]) -> list[Shard]:
        traits = traits_of(run, engine, work)
        parts = [Part(run.store, n, exported.shards[n], traits[n], claims[n]) for n in range(len(work))]
        with closing(Relay(run, engine)) as relay:
            if settings.dedup:
                parts = find_duplicates(relay, parts, asked[0].threshold)
            return engine.map("curate (masks)", _write_mask, [(keys[n], parts[n]) for n in missing])

    masks, built = find_or_build(run, "mask", keys, build, stage="curate")
    return Manifest(fingerprint=digest(keys), shards=masks, built=built, reused=len(keys) - built)


def _claim(run: Run, source: int) -> int:
    """How strongly this source's records hold their place against copies elsewhere."""
    if run.recipe.sources[source].split not in (None, TRAIN):
        return PINNED
    return UNUSED if source in run.job.unused else TRAINED


def _write_mask(task: tuple[str, Part]) -> Shard:
    key, part = task
    traits = part.read_traits()
    verdicts = part.read_verdicts(traits)
    lines, items = traits["line"].to_numpy(), traits["item"].to_numpy()
    goes = (items != CLEAN) | (verdicts["keeper"].to_numpy() >= 0)
    columns = [traits["line"], traits["id"], traits["item"], *verdicts.columns]
    going = [each.filter(goes).to_pylist() for each in columns]
    splits = np.where(goes, LEFT_OUT, traits["split"].to_numpy())
    with part.store.writer("mask", key, MASK) as writer:
        for line, record_id, item, *kept in zip(*going, strict=True):
            reason, match = (DUPLICATE, kept) if item == CLEAN else (CONTAMINATED, item)
            writer.note(Note(line, record_id, reason, json.dumps(match)))
        writer.write(pa.record_batch([lines, splits], schema=MASK))
        return writer.commit(int(np.count_nonzero(~goes)))
