"""`packline gc`, and what it prints."""

from contextlib import suppress

from packline.cleanup import Sweep, clear
from packline.cli.console import counted
from packline.errors import PacklineError, RecipeError, disk_errors, one_line
from packline.output.history.lease import EXPIRY_HOURS, LEAST_HOURS
from packline.output.history.names import split_name
from packline.recipe import Recipe
from packline.recipe.settings import place_in
from packline.sizes import show_size
from packline.storage import place_of


def collect_garbage(
    target: str,
    keep: int | None,
    dry_run: bool,
    forget: bool,
    expiry: float | None,
    overrides: list[tuple[str, str]],
) -> None:
    hours, forgets, keep = expiry or EXPIRY_HOURS, forget or expiry == 0, keep or (1 if forget else None)
    sweep, with_keep = (Sweep(hours, dry_run=each, forgets=forgets) for each in (dry_run, True))
    with disk_errors():
        output, store, file = place_of(target), None, None
        if output.state():  # the target is a file, so it must be a recipe
            recipe, file = Recipe.load(target, dict(overrides)), output
            output, store = place_in(recipe, recipe.output.path), place_in(recipe, recipe.store)
        elif overrides:
            raise RecipeError(f"--set goes with a recipe, and {output} is not a file. Check the path.")
        elif (named := split_name(target)[0]).exists:
            output = named.root
        clear(output, store, keep, sweep, file)
        if not keep and sweep.kept_versions > 1:
            with suppress(PacklineError):  # this pass only feeds a hint, so it must not fail gc
                clear(output, store, 1, with_keep)
    print(*map(one_line, _lines(sweep, output, hours) + _what_keep_frees(sweep, with_keep)), sep="\n")


def _what_keep_frees(sweep: Sweep, with_keep: Sweep) -> list[str]:
    if not with_keep.kept_versions or with_keep.kept_versions == sweep.kept_versions:
        return []
    more = with_keep.bytes.total() - (sweep.bytes.total() if sweep.dry_run else 0)
    versions = counted(sweep.kept_versions - with_keep.kept_versions, "older version")
    return [f"With --keep 1, gc would also delete {versions}, and free {show_size(more)} more."]


def _lines(sweep: Sweep, output: object, hours: float) -> list[str]:
    verb = "Would delete" if sweep.dry_run else "Deleted"
    lines = [f"{verb} {show_size(sweep.bytes.total())}:" if sweep.files else "Nothing to delete."]
    for what, count in sweep.files.items():
        lines.append(f"  {what}: {counted(count, 'file')}, {show_size(sweep.bytes[what])}")
        if what == "versions":
            lines += [f"    {folder}" for folder in sweep.versions]
    lines.append(f"{output} keeps {counted(sweep.kept_versions, 'version')}.")
    if sweep.forgets:
        lines += [
            f"Not forgotten: the work of the run {name}, which may still be going. Run gc again once it has "
            f"ended. If it was killed, wait {LEAST_HOURS * 60:g} minutes and give "
            f"--forget --expiry {LEAST_HOURS}."
            for name in sorted(sweep.unfinished_runs)
        ]
    elif sweep.unfinished_runs:
        lines.append(
            f"Kept the work of {counted(len(sweep.unfinished_runs), 'unfinished run')}, which expires after "
            f"{hours:g} idle hours (see --expiry)."
        )
    return lines + sorted(sweep.notes)
