"""Export: source files to examples in one Arrow schema, one shard for each byte range."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from packline.engines.base import Engine
from packline.errors import PacklineError, TransientError
from packline.packing.samples import Kind
from packline.sources.lines import read_blocks, require_json_lines
from packline.stages.examples import read_examples
from packline.stages.manifests import ExportManifest, Origin
from packline.stages.run import Run
from packline.stages.tables import EXAMPLES
from packline.store.files import digest
from packline.store.shards import FileState, Shard, Store

LOGIC = 2


@dataclass(frozen=True)
class _Task:
    store: Store
    path: Path
    start: int
    end: int
    schema: str | None


@dataclass(frozen=True)
class _Range:
    content: str  # the hash of its lines
    shard: Shard
    built: bool


def export(run: Run, engine: Engine) -> ExportManifest:
    store, step = run.store, run.recipe.shards.source_size
    purpose = f"lines in ranges of {step} bytes"
    # Two sources may read one file, each with its own schema.
    files = [(Path(file.path), run.recipe.sources[file.source].schema_) for file in run.job.inputs]
    states = {path: _state(path) for path, _ in files}

    ranges: dict[tuple[Path, str | None], dict[int, _Range]] = {file: {} for file in files}
    tasks = []
    for (path, schema), found in ranges.items():
        state = states[path]
        known = store.recall(state, purpose)
        if known is None:  # a file that is remembered has passed before
            require_json_lines(path)
        for number, start in enumerate(range(0, state.size, step)):
            if known and (shard := store.find("export", _key(known[number], schema))):
                found[start] = _Range(known[number], shard, built=False)
            else:
                tasks.append(_Task(store, path, start, min(start + step, state.size), schema))

    for task, done in zip(tasks, engine.map("export", _export_range, tasks), strict=True):
        ranges[task.path, task.schema][task.start] = done
    in_order = {file: [found[start] for start in sorted(found)] for file, found in ranges.items()}
    for path, schema in {(task.path, task.schema) for task in tasks}:
        if _state(path).identity != states[path].identity:
            raise _changed(path)
        store.remember(states[path], purpose, [each.content for each in in_order[path, schema]])

    shards, origins = [], []
    for number, file in enumerate(files):
        line = 1
        for each in in_order[file]:
            shards.append(each.shard)
            origins.append(Origin(number, line))
            line += each.shard.lines
    # By key, since of two ranges with the same content, either may have found the other's shard.
    new = {each.shard.key for found in in_order.values() for each in found if each.built}
    built = sum(shard.key in new for shard in shards)
    fingerprint = digest([shard.key for shard in shards], origins)
    return ExportManifest(
        origins, fingerprint=fingerprint, shards=shards, built=built, reused=len(shards) - built
    )


def _state(path: Path) -> FileState:
    if not path.is_file():
        raise PacklineError(f"{path} is gone, a broken link, or not a plain file. Restore it or remove it.")
    return FileState.of(path)


def _key(content: str, schema: str | None) -> str:
    return digest("export", LOGIC, content, schema)


def _changed(path: Path) -> TransientError:
    return TransientError(f"{path} changed while it was being read. Run again once it is complete.")


def _export_range(task: _Task) -> _Range:
    def blocks(hasher: "hashlib._Hash") -> Iterator[bytes]:
        for block in read_blocks(task.path, task.start, task.end):
            hasher.update(block)
            yield block

    before, parsed = hashlib.sha256(), hashlib.sha256()
    for _ in blocks(before):
        pass
    content = before.hexdigest()
    key = _key(content, task.schema)
    if shard := task.store.find("export", key):
        return _Range(content, shard, built=False)

    with task.store.writer("export", key, EXAMPLES) as writer:
        lines = 0
        kinds: Counter[int] = Counter()
        for block in blocks(parsed):
            block_lines = block.split(b"\n")[:-1]
            batch = read_examples(block_lines, lines, task.schema, writer.note)
            writer.write(batch)
            kinds.update(batch["kind"].to_numpy().tolist())
            lines += len(block_lines)
        if parsed.hexdigest() != content:  # or the key would name other content
            raise _changed(task.path)
        records = kinds.total() - kinds[Kind.REJECTED]
        return _Range(content, writer.commit(records, lines=lines, kinds=kinds), built=True)
