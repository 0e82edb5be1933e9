"""`packline gc`: its flags, and what it prints."""

import argparse
import math
from contextlib import suppress
from typing import TYPE_CHECKING

from packline.cli.console import counted
from packline.errors import PacklineError, RecipeError, disk_errors, one_line

if TYPE_CHECKING:
    from packline.cleanup import Sweep

_LEAST_HOURS = 0.1  # a running job renews its lease every minute


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("target", metavar="RECIPE|OUTPUT", help="a YAML file, or its output.path")
    parser.add_argument(
        "--keep",
        type=_versions,
        metavar="N",
        help="keep this output's N newest versions and any that is tagged or being read; delete the rest",
    )
    parser.add_argument("--dry-run", action="store_true", help="say what would go, and delete nothing")
    parser.add_argument(
        "--expiry",
        type=_hours,
        metavar="HOURS",
        help="how long an unfinished run may be idle before its work is cleared (default: 24)",
    )
    parser.set_defaults(command=_gc)


def _versions(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"expected 1 or more, since the latest always stays; found {text!r}")
    return int(text)


def _hours(text: str) -> float:
    try:
        hours = float(text)
    except ValueError:
        hours = math.nan
    if not hours >= _LEAST_HOURS:
        raise argparse.ArgumentTypeError(
            f"expected at least {_LEAST_HOURS}, or a running job would seem abandoned; found {text!r}"
        )
    return hours


def _gc(options: argparse.Namespace) -> None:
    from packline.cleanup import Sweep, clear
    from packline.output.lease import EXPIRY_HOURS
    from packline.output.names import split_name
    from packline.recipe.settings import Recipe, place_in
    from packline.storage import place_of

    hours = options.expiry or EXPIRY_HOURS
    sweep, with_keep = Sweep(hours, dry_run=options.dry_run), Sweep(hours, dry_run=True)
    with disk_errors():
        output, store = place_of(options.target), None
        if output.state():  # a file, and so a recipe
            recipe = Recipe.load(options.target, dict(options.set))
            output, store = place_in(recipe, recipe.output.path), place_in(recipe, recipe.store)
        elif options.set:
            raise RecipeError(f"--set goes with a recipe, and {output} is not a file. Check the path.")
        elif (named := split_name(options.target)[0]).exists:
            output = named.root
        clear(output, store, options.keep, sweep)
        if not options.keep and sweep.kept_versions > 1:
            with suppress(PacklineError):  # this pass only feeds a hint, so it must not fail gc
                clear(output, store, 1, with_keep)
    print(*map(one_line, _lines(sweep, output, hours) + _what_keep_frees(sweep, with_keep)), sep="\n")


def _what_keep_frees(sweep: "Sweep", with_keep: "Sweep") -> list[str]:
    from packline.sizes import show_size

    if not with_keep.kept_versions or with_keep.kept_versions == sweep.kept_versions:
        return []
    more = with_keep.bytes.total() - (sweep.bytes.total() if sweep.dry_run else 0)
    versions = counted(sweep.kept_versions - with_keep.kept_versions, "older version")
    return [f"With --keep 1, gc would also delete {versions}, and free {show_size(more)} more."]


def _lines(sweep: "Sweep", output: object, hours: float) -> list[str]:
    from packline.sizes import show_size

    verb = "Would delete" if sweep.dry_run else "Deleted"
    lines = [f"{verb} {show_size(sweep.bytes.total())}:" if sweep.files else "Nothing to delete."]
    for what, count in sweep.files.items():
        lines.append(f"  {what}: {counted(count, 'file')}, {show_size(sweep.bytes[what])}")
        if what == "versions":
            lines += [f"    {folder}" for folder in sweep.versions]
    lines.append(f"{output} keeps {counted(sweep.kept_versions, 'version')}.")
    if sweep.unfinished_runs:
        lines.append(
            f"Kept the work of {counted(len(sweep.unfinished_runs), 'unfinished run')}, which expires after "
            f"{hours:g} idle hours (see --expiry)."
        )
    return lines + sorted(sweep.notes)
