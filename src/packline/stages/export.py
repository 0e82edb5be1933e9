"""Export: source files to examples in one Arrow schema, one shard for each byte range."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from packline.engines.base import Engine
from packline.errors import PacklineError, Rejected, TransientError
from packline.sources.chats import read_chat, record_id
from packline.sources.jsonl import parse_line
from packline.sources.lines import read_blocks, require_json_lines
from packline.stages.manifests import ExportManifest, Origin
from packline.stages.run import Run
from packline.stages.tables import EXAMPLES
from packline.store.files import digest
from packline.store.shards import FileState, Note, Shard, ShardWriter, Store

LOGIC = 1


@dataclass(frozen=True)
class _Task:
    store: Store
    path: Path
    start: int
    end: int


@dataclass(frozen=True)
class _Range:
    content: str  # the hash of its lines
    shard: Shard
    built: bool


def export(run: Run, engine: Engine) -> ExportManifest:
    store, step = run.store, run.recipe.shards.source_size
    purpose = f"lines in ranges of {step} bytes"
    paths = [Path(file.path) for file in run.job.inputs]
    states = {path: _state(path) for path in paths}

    ranges: dict[Path, dict[int, _Range]] = {path: {} for path in paths}
    tasks = []
    for path, state in states.items():
        known = store.recall(state, purpose)
        if known is None:  # a file that is remembered has passed before
            require_json_lines(path)
        for number, start in enumerate(range(0, state.size, step)):
            if known and (shard := store.find("export", _key(known[number]))):
                ranges[path][start] = _Range(known[number], shard, built=False)
            else:
                tasks.append(_Task(store, path, start, min(start + step, state.size)))

    for task, done in zip(tasks, engine.map("export", _export_range, tasks), strict=True):
        ranges[task.path][task.start] = done
    in_order = {path: [found[start] for start in sorted(found)] for path, found in ranges.items()}
    for path in {task.path for task in tasks}:
        if _state(path).identity != states[path].identity:
            raise _changed(path)
        store.remember(states[path], purpose, [each.content for each in in_order[path]])

    shards, origins = [], []
    for number, path in enumerate(paths):
        line = 1
        for each in in_order[path]:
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


def _key(content: str) -> str:
    return digest("export", LOGIC, content)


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
    if shard := task.store.find("export", _key(content)):
        return _Range(content, shard, built=False)

    with task.store.writer("export", _key(content), EXAMPLES) as writer:
        lines = records = 0
        for block in blocks(parsed):
            block_lines = block.split(b"\n")[:-1]
            records += _write_examples(writer, block_lines, lines)
            lines += len(block_lines)
        if parsed.hexdigest() != content:  # or the key would name other content
            raise _changed(task.path)
        return _Range(content, writer.commit(records, lines=lines), built=True)


def _write_examples(writer: ShardWriter, lines: list[bytes], first: int) -> int:
    numbers, ids, offsets = [], [], [0]
    roles: list[str] = []
    contents: list[str] = []
    for number, line in enumerate(lines, first):
        own_id = None
        try:
            record = parse_line(line)
            if record is None:
                continue
            own_id = record_id(record)
            chat_roles, chat_contents = read_chat(record)
        except Rejected as error:
            writer.note(Note(number, own_id, error.reason, error.message))
            continue
        numbers.append(number)
        ids.append(own_id)
        roles += chat_roles
        contents += chat_contents
        offsets.append(len(roles))
    fields = [pa.array(roles, pa.string()), pa.array(contents, pa.string())]
    messages = pa.ListArray.from_arrays(offsets, pa.StructArray.from_arrays(fields, ["role", "content"]))
    writer.write(pa.record_batch([numbers, ids, messages], schema=EXAMPLES))
    return len(numbers)
