"""What `packline gc --forget` adds: it clears the text of filtered records, and says where text remains."""

from contextlib import suppress

from packline.cleanup.sweep import Sweep
from packline.errors import PacklineError
from packline.model.reasons import NOT_DRAWN
from packline.output.history.folder import Output
from packline.output.history.lease import leases_in
from packline.output.history.names import fingerprints_in
from packline.output.search.diff import OpenedVersion, compare_records
from packline.output.version import read_version
from packline.report import REPORT, without_filtered_text
from packline.runs.manifests import CurateManifest, ExportManifest, Manifest, PackManifest
from packline.storage import Place, place_of
from packline.storage.documents import read_json
from packline.store.filtered import leaving_out


def keys_with_filtered_text(run_folder: Place) -> set[str]:
    """The keys of the shards in which a run stored records that a filter or a `repeat` of 0 then left out."""
    exported = read_json(run_folder / "export.json", ExportManifest)
    curated = read_json(run_folder / "curate.json", CurateManifest)
    tokenized = read_json(run_folder / "tokenize.json", Manifest)
    packed = read_json(run_folder / "pack.json", PackManifest)
    if not (exported and curated and tokenized and packed):
        return set()
    unused = {
        n for n, each in enumerate(packed.limits) if NOT_DRAWN in each.notes and not each.splits[0].records
    }
    filtered = unused | set(leaving_out(curated.filtered))
    texts = (shards[n] for shards in (exported.shards, curated.redacted) if shards for n in filtered)
    unopened = (shard for n, shard in exported.unopened.items() if n in filtered)
    return {shard.key for shard in (*texts, *unopened, *(tokenized.shards[n] for n in unused))}


def clear_quotes(run_folder: Place, sweep: Sweep) -> None:
    """Take the text of filtered records out of a run's report."""
    if not sweep.dry_run and (report := run_folder / REPORT).state():
        page = report.read_bytes()
        if (cleared := without_filtered_text(page)) != page:
            report.write_bytes(cleared)


def note_earlier_runs(output: Output, store: Place, recipe: Place | None, sweep: Sweep) -> None:
    """Say if `latest` may be out of date, or a run used another store. This precedes deleting."""
    leases, latest = leases_in(output), output.latest()
    if not (leases and latest):
        return
    last, edited = max(leases, key=lambda each: each.started), recipe and recipe.state()
    if last.version != latest.fingerprint or (edited and edited.modified > last.started.timestamp()):
        cause = "the last run" if last.version != latest.fingerprint else "the recipe as it is now"
        sweep.notes.add(
            f"Not forgotten: the latest version, {latest.fingerprint}, is not from {cause}, so it may still "
            "hold the records. Run the recipe until it publishes, and then run gc again."
        )
    for other in {place_of(each.store) for each in leases}:
        if other.real() != store.real() and (other / "export").children():
            remedy = "Clear it with `packline gc RECIPE --forget --set store=STORE`."
            sweep.notes.add(f"Not checked: the store {other}, which an earlier run used. {remedy}")


def note_what_remains(output: Output, sweep: Sweep) -> None:
    if latest := output.latest():
        for fingerprint in set(fingerprints_in(output)) - {latest.fingerprint}:
            if output.version(fingerprint) not in sweep.versions:  # a dry run leaves those in place
                _note_kept_version(output, fingerprint, latest.fingerprint, sweep)
    for other in sweep.other_outputs:
        sweep.notes.add(
            f"Not checked: {other}, which uses the same store. It needs a gc --forget of its own."
        )


def _note_kept_version(output: Output, fingerprint: str, latest: str, sweep: Sweep) -> None:
    if lacking := _what_is_lacking(output.version(fingerprint), output.version(latest)):
        names = [name for name, tagged in output.tags().items() if tagged == fingerprint]
        called = f"{fingerprint}, tagged {' and '.join(names)}," if names else fingerprint
        remedy = f" Run `packline tag OUTPUT {names[0]} --delete`, and then gc again." if names else ""
        sweep.notes.add(f"Not forgotten: {called} {lacking} that the latest version lacks.{remedy}")


def _what_is_lacking(old: Place, latest: Place) -> str:
    with suppress(PacklineError, OSError):
        opened = (OpenedVersion(folder, read_version(folder)) for folder in (old, latest))
        count = compare_records(next(opened), next(opened), 0).removed
        return f"still holds {count:,} record{'s' * (count > 1)}" if count else ""
    return "can't be read, and may hold records"
