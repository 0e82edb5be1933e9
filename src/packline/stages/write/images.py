"""Copy each distinct image that a row uses into the version, from its source's file or from the store."""

from contextlib import suppress
from functools import partial
from itertools import compress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from packline.engines.base import Engine
from packline.errors import PacklineError, Rejected
from packline.media.folders import ImageFolders, shown_source
from packline.media.headers import digest_of, is_named
from packline.model.example_batch import Chats
from packline.model.sample_images import SampleImages, image_path
from packline.model.values.arrays import joined
from packline.output.images import IMAGES, LISTING, problems_with
from packline.output.version import StoredFile, StoredImages
from packline.runs.manifests import ExportManifest, PackManifest
from packline.runs.run import Run
from packline.runs.setup.inputs import image_folders_of
from packline.storage import Place
from packline.storage.documents import digest
from packline.store.shards import Shard, Store, arrow_writer


class ImageTask(NamedTuple):
    """The images that one of export's shards is the first to have."""

    store: Store
    examples: Shard
    unopened: Shard  # it holds the images that were inside their records
    folders: ImageFolders
    names: pa.Array
    folder: Place

    @property
    def key(self) -> str:
        return digest(str(self.folder), self.names.to_pylist())


class ImagePlan(NamedTuple):
    listing: bytes
    stored: StoredImages
    tasks: list[ImageTask]


def plan_images(run: Run, engine: Engine, packed: PackManifest, folder: Place) -> ImagePlan | None:
    """The list exists even if every image is left out, since the packing relies on the model's processor."""
    if not run.has_images:
        return None
    exported = run.manifest("export", ExportManifest)
    positions = [n for n, shard in enumerate(exported.shards) if shard.images]
    used = pa.Table.from_batches(
        engine.map("write (listing images)", partial(_used_in, run.store), packed.shards)
    )
    known = engine.map(
        "write (finding images)", partial(_known_in, run.store), [exported.shards[n] for n in positions]
    )
    owners, table = np.repeat(positions, list(map(len, known))), pa.Table.from_batches(known)
    used = used.group_by("name", use_threads=False).aggregate([("tokens", "max")]).sort_by("name")
    firsts = pc.index_in(used["name"], table["name"]).to_numpy()
    listed = joined(
        table.take(firsts).append_column("tokens", used["tokens_max"]).cast(IMAGES).to_batches(), IMAGES
    )

    by_owner = np.argsort(firsts)
    shards, starts = np.unique(owners[firsts[by_owner]], return_index=True)
    tasks = [
        ImageTask(
            run.store,
            exported.shards[n],
            exported.unopened[n],
            image_folders_of(run.recipe, run.job.inputs[exported.origins[n].input]),
            listed["name"].take(own),
            folder,
        )
        for n, own in zip(shards.tolist(), np.split(by_owner, starts)[1:], strict=True)
    ]
    with arrow_writer(sink := pa.BufferOutputStream(), IMAGES) as writer:
        writer.write_batch(listed)
    data, family = sink.getvalue().to_pybytes(), run.job.tokenizer.family
    stored = StoredImages(
        StoredFile.of(LISTING, data),
        len(listed),
        int(listed["size"].to_numpy().sum(dtype=np.int64)),
        family.placeholder if family else "",
        family.processor_settings if family and run.recipe.images.given else {},
    )
    return ImagePlan(data, stored, tasks)


def _used_in(store: Store, group: Shard) -> pa.RecordBatch:
    images = SampleImages.of(store.samples(group))
    return pa.record_batch({"name": images.keys, "tokens": images.ends - images.starts})


def _known_in(store: Store, shard: Shard) -> pa.RecordBatch:
    return pa.RecordBatch.from_struct_array(_images_of(store, shard)).select(IMAGES.names[:-1])


def _images_of(store: Store, shard: Shard) -> pa.StructArray:
    return pa.concat_arrays([Chats(batch).images()[1] for batch in store.batches(shard)])


def copy_images(may_reuse: bool, task: ImageTask) -> bool:
    """Write the task's images, unless they are there and intact. Returns whether any was written."""
    names, folder = task.names.to_pylist(), task.folder

    def states() -> list[str | None]:
        return folder.each(
            lambda name: (state := (folder / image_path(name)).state()) and state.identity, names
        )

    if may_reuse and task.store.recall("files", task.key, str) == digest(states()):
        return False
    wrong = list(compress(names, problems_with(folder, task.names))) if may_reuse else names
    if wrong:
        _copy(task, wrong)
    task.store.remember("files", task.key, digest(states()))
    return bool(wrong)


def _copy(task: ImageTask, names: list[str]) -> None:
    images = _images_of(task.store, task.examples)
    sources = dict(zip(*(images.field(key).to_pylist() for key in ("name", "source")), strict=True))
    inside = {}
    if not all(sources[name] for name in names):
        inside = {
            digest_of(each.as_buffer()): each
            for each in _images_of(task.store, task.unopened).field("data").drop_null()
        }

    def content_of(path: str) -> bytes:
        name = path.rpartition("/")[2]
        return (
            _read(task.folders, sources[name], name)
            if sources[name]
            else bytes(inside[name.partition(".")[0]].as_py())
        )

    task.folder.write_files(list(map(image_path, names)), content_of, within=task.folder.parent)


def _read(folders: ImageFolders, source: str, name: str) -> bytes:
    with suppress(Rejected, FileNotFoundError, IsADirectoryError):
        if is_named(data := folders.find(source).read_bytes(), name):
            return data
    raise PacklineError(
        f"The image {shown_source(source)} in {folders.start} has changed since export read it, or this "
        "machine can't see it. Nothing was published. Start the run again from export."
    )
