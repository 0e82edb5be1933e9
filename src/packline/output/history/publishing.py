"""How a run or `packline tag` moves `latest`. docs/production.md gives these rules to users."""

from datetime import UTC, datetime

import msgspec

from packline.errors import RecipeError
from packline.output.history.folder import LATEST, Latest, Output
from packline.storage.documents import to_json

_LONG_AGO = datetime.fromtimestamp(0, UTC)


class Publication(msgspec.Struct, frozen=True):
    """What happened to `latest` at the end of a run."""

    latest: str = ""  # the version that `latest` names now
    previous: str = ""  # the version that `latest` named before the run
    why_not: str = ""  # the reason, if the run did not publish

    def sentence(self, fingerprint: str) -> str:
        """Describe the outcome for the user. `fingerprint` is the version that the run made."""
        if self.latest == fingerprint == self.previous:
            return "This version was the latest already."
        if self.latest == fingerprint:
            return "This version became the latest" + (f", after {self.previous}." if self.previous else ".")
        stays = f"latest stays at {self.latest}" if self.latest else "The output has no latest version"
        return f"This version was not published, because {self.why_not}. {stays}."


class Claim(msgspec.Struct, frozen=True):
    """The identity of a recipe that wants to write to an output."""

    name: str = ""
    file: str = ""  # as in `Latest.recipe_file`. A recipe that is renamed in the same file is the same recipe
    replaces: str | None = None


def require_same_recipe(output: Output, latest: Latest | None, claim: Claim) -> None:
    """Raise `RecipeError` if the output belongs to another recipe.

    If two recipes shared an output, each would publish its versions to the other's trainers.
    """
    if latest is None or (claim.file and claim.file == latest.recipe_file):
        return
    if (owner := output.recipe_of(latest)) and owner not in (claim.name, claim.replaces):
        raise RecipeError(
            f"output.path: {output.root} belongs to the recipe {owner!r}, and this recipe is {claim.name!r}. "
            "Give this recipe another output.path. To take the folder over, as after a change of name, set "
            f"output.replaces to {owner!r}."
        )


def publish(output: Output, new: Latest, began: datetime, claim: Claim) -> Publication:
    """Point `latest.json` at a version, unless a later run or a later `packline tag` has set it.

    `began` is when the run started, or for a DAG run that was cleared, when it was first requested.
    """
    outcome = Publication()

    def forward(data: bytes | None) -> bytes | None:
        nonlocal outcome
        old = output.latest_in(data)
        require_same_recipe(output, old, claim)
        if old is None or not output.has(old.fingerprint):
            named = new
        elif why_not := _reason_not_to_publish(old, new, began):
            outcome = Publication(old.fingerprint, old.fingerprint, why_not)
            return None
        elif old.fingerprint == new.fingerprint:
            named = msgspec.structs.replace(new, previous=old.previous, moved_by=old.moved_by)
        else:
            named = msgspec.structs.replace(new, previous=old.fingerprint)
        # If an earlier try of this run moved `latest`, this try reports that move.
        has_moved = named.moved_by == new.moved_by
        outcome = Publication(new.fingerprint, named.previous if has_moved else new.fingerprint)
        return to_json(named)

    (output.root / LATEST).swap(forward)
    return outcome


def set_latest(output: Output, fingerprint: str | None) -> str | None:
    """Set `latest` for `packline tag`, and return the version that was the latest before.

    A `fingerprint` of None changes nothing.
    """
    before = None

    def change(data: bytes | None) -> bytes | None:
        nonlocal before
        old = output.latest_in(data)
        before = old.fingerprint if old else None
        if fingerprint is None:
            return None
        now = datetime.now(UTC)
        new = old or Latest(fingerprint, _LONG_AGO, _LONG_AGO, recipe=output.recipe_that_made(fingerprint))
        # The last run's interval stays, so a backfill still can't publish. An interval in the future is cut
        # back to now, or a mistyped `--date` would go on blocking every run.
        changes = {"tagged": now, "interval_end": min(new.interval_end, now), "recipe": output.recipe_of(new)}
        moved = {"fingerprint": fingerprint, "previous": before or "", "moved_by": ""}
        return to_json(msgspec.structs.replace(new, **changes, **(moved if before != fingerprint else {})))

    (output.root / LATEST).swap(change)
    return before


def _reason_not_to_publish(old: Latest, new: Latest, began: datetime) -> str:
    if old.tagged and old.tagged > began:
        return f"`packline tag` set latest after this run first began, at {old.tagged:%Y-%m-%d %H:%M} UTC"
    if old.order > new.order:
        return f"a run for a later time ({old.interval_end:%Y-%m-%d %H:%M} UTC) has published"
    return ""
