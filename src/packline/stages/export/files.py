"""The sources that are files: plan a task for each part of a large file, and for each group of small ones."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import NamedTuple

from packline.engines.base import Engine
from packline.runs.manifests import InputFile
from packline.runs.run import Run
from packline.sources.files.base import FileOptions, FilePart
from packline.sources.files.chunks import Chunk
from packline.sources.files.detect import detect
from packline.sources.finding.listing import state_of
from packline.sources.rules import Rules
from packline.stages.export.shards import LOGIC, Exported, Exporter, NextStage, exporter_for
from packline.stages.export.small_files import FEWEST_TO_GROUP, Candidate, export_group, group_sizes
from packline.stages.export.unchanged import require_states, short_state, slowest_of
from packline.storage import FileState, Place, place_of
from packline.storage.documents import digest
from packline.store.shards import Store


class _File(NamedTuple):
    number: int  # among the run's inputs
    place: Place
    state: FileState
    readers: tuple[int, ...]  # every source that may be reading the same file


@dataclass(frozen=True)
class _Input:
    """One file, or a group of small ones."""

    files: list[_File]
    options: FileOptions
    exporter: Exporter
    rules: Mapping[int, Rules]  # of the files' readers
    image_folder: str | None

    @property
    def key(self) -> str:
        """The key under which the store remembers the shards of the files in just this state."""
        files = [(file.state.identity, file.place.name, file.readers) for file in self.files]
        rules = [each.portable() for each in self.rules.values()]
        return digest(
            LOGIC,
            files,
            self.options,
            rules,
            bool(self.image_folder),
            self.exporter.rules_key,
            self.exporter.shard_bytes,
        )


class _Reading(NamedTuple):
    """What a task reads of one file."""

    place: Place
    size: int  # of the whole file
    parts: Sequence[FilePart]
    readers: tuple[Rules, ...]
    image_folder: str  # the folder that the paths of images start from

    def chunks(self, size: int) -> Iterator[Chunk]:
        def columns_used(names: Sequence[str]) -> set[str]:
            return set().union(*(rules.columns_used(names) for rules in self.readers))

        return (chunk for part in self.parts for chunk in part.chunks(size, columns_used))


class _Task(NamedTuple):
    exporter: Exporter
    files: list[_Reading]  # several for a group
    is_whole: bool  # whether it reads all of one file
    may_cache: bool  # not on a cluster, where each machine would fetch and keep nearly every file

    @property
    def size(self) -> int:
        return sum(part.share_of(file.size) for file in self.files for part in file.parts)


class ExportedFiles(NamedTuple):
    shards: list[Exported]
    states: dict[int, str]  # by input


def export_files(run: Run, engine: Engine, next_stages: Mapping[int, NextStage]) -> ExportedFiles:
    """`next_stages` has the work that follows in the same pass, by source number."""
    inputs, slowest = _inputs(run, next_stages)
    run.lease.hold("inputs", [each.key for each in inputs])
    found = slowest.each(partial(_remembered, run.store), inputs)
    unread = [n for n, shards in enumerate(found) if shards is None]
    to_cut = [(file, inputs[n]) for n in unread for file in inputs[n].files]
    readings = iter(slowest.each(lambda each: _reading(*each), to_cut))
    may_cache = bool(unread) and engine.is_one_machine
    plans = [
        _tasks(inputs[n].exporter, list(islice(readings, len(inputs[n].files))), may_cache) for n in unread
    ]
    made = iter(_largest_first(engine, [task for tasks in plans for task in tasks]))
    for n, tasks in zip(unread, plans, strict=True):
        found[n] = [each for _ in tasks for each in next(made)]
    require_states([(file.place, short_state(file.state)) for n in unread for file in inputs[n].files])
    slowest.each(lambda n: _remember(run.store, inputs[n], found[n] or []), unread)
    return ExportedFiles(
        # A task counts its own files, and the manifest counts the run's inputs.
        [
            shard._replace(file=each.files[shard.file].number)
            for each, shards in zip(inputs, found, strict=True)
            for shard in shards or []
        ],
        {file.number: short_state(file.state) for each in inputs for file in each.files},
    )


def _inputs(run: Run, next_stages: Mapping[int, NextStage]) -> tuple[list[_Input], Place]:
    listed = {n: file for n, file in enumerate(run.job.inputs) if run.recipe.sources[file.source].path}
    places = [place_of(file.path) for file in listed.values()]
    slowest = slowest_of([run.store.root, *places])
    states = slowest.each(state_of, places)
    # Curate spots a line that two sources read by its shard's digest, so both must decode the same columns.
    # Only files of one size can be the same file, or copies of it.
    sources_by_size = defaultdict(set)
    for file, state in zip(listed.values(), states, strict=True):
        sources_by_size[state.size].add(file.source)
    files = [
        _File(number, place, state, tuple(sorted(sources_by_size[state.size])))
        for number, place, state in zip(listed, places, states, strict=True)
    ]
    options = [source.file_options for source in run.recipe.sources]
    for number, each in enumerate(options):
        run.depends_on(each, *(f"sources[{number}].{key}" for key in each.__struct_fields__))

    inputs, waiting = [], iter(files)
    for count in group_sizes(_candidates(run, files), run.recipe.shards.source_size):
        own = list(islice(waiting, count))
        first = listed[own[0].number]
        exporter = exporter_for(run, first.source, _rules_of(run, first), next_stages.get(first.source))
        readers = sorted({source for file in own for source in file.readers})
        inputs.append(
            _Input(
                own,
                options[first.source],
                exporter,
                {n: run.job.rules[n] for n in readers},
                run.recipe.sources[first.source].image_folder,
            )
        )
    return inputs, slowest


def _rules_of(run: Run, file: InputFile) -> Rules:
    return file.rules(run.job.rules[file.source])


def _candidates(run: Run, files: list[_File]) -> Iterator[Candidate]:
    counts = Counter(file.source for file in run.job.inputs)
    evaluations = {place_of(path).real() for path in run.job.evaluations.paths}  # curate treats these apart
    for number, place, state, _ in files:
        file = run.job.inputs[number]
        is_alone = counts[file.source] < FEWEST_TO_GROUP or (evaluations and place.real() in evaluations)
        kind = (
            None
            if is_alone
            else (file.source, file.split, "=" in file.name and _rules_of(run, file).partition)
        )
        yield Candidate(file.name, state.size, kind)


def _remembered(store: Store, given: _Input) -> list[Exported] | None:
    if (
        given.exporter.reuse
        and (keys := store.recall("inputs", given.key, list[tuple[str, int]])) is not None
    ):
        stored = store.root.each(lambda each: store.find("export", each[0]), keys)
        found = [
            Exported(shard, built=False, file=file)
            for shard, (_, file) in zip(stored, keys, strict=True)
            if shard
        ]
        if len(found) == len(keys) and not any(given.exporter.why_stale(each.shard) for each in found):
            return found
    return None


def _remember(store: Store, given: _Input, found: list[Exported]) -> None:
    if all(file.state.settled for file in given.files):
        store.remember("inputs", given.key, [(each.shard.key, each.file) for each in found])


def _reading(file: _File, given: _Input) -> _Reading:
    parts = detect(file.place, given.options).cut(file.state.size, given.exporter.shard_bytes)
    return _Reading(
        file.place,
        file.state.size,
        parts,
        tuple(given.rules[source] for source in file.readers),
        given.image_folder or str(file.place.parent),
    )


def _tasks(exporter: Exporter, files: list[_Reading], may_cache: bool) -> list[_Task]:
    if len(files) > 1:
        return [_Task(exporter, files, False, may_cache)]
    [file] = files
    return [
        _Task(exporter, [file._replace(parts=[part])], len(file.parts) == 1, may_cache) for part in file.parts
    ]


def _largest_first(engine: Engine, tasks: list[_Task]) -> list[list[Exported]]:
    """Run the tasks. With the small ones last, the cores finish at about the same time."""
    order = sorted(range(len(tasks)), key=lambda n: -(tasks[n].size // 1_000_000))
    made = dict(zip(order, engine.map("export", _export, [tasks[n] for n in order]), strict=True))
    return [made[n] for n in range(len(tasks))]


def _export(task: _Task) -> list[Exported]:
    def prepare(file: _Reading) -> None:
        # Only a file's size looks the same from every machine. It also reveals an executor with an old copy.
        if file.place.size() != file.size:
            raise file.place.changed()
        if task.may_cache:
            file.place.cache()

    exporter, first = task.exporter, task.files[0]
    first.place.each(prepare, task.files)
    if len(task.files) == 1:
        return exporter.shards_of(first.chunks(exporter.chunk_bytes), is_whole=task.is_whole)
    return export_group(
        exporter, [(file.image_folder, file.chunks(exporter.chunk_bytes)) for file in task.files]
    )
