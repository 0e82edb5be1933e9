"""`Reader`, and the checks of its arguments."""

import copy
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from packline.errors import ArgumentError, RecipeError, whole_number
from packline.loading.batches import Batches, reading
from packline.loading.feed import Feed
from packline.loading.progress import ReaderProgress
from packline.output.history.names import find_version
from packline.output.history.reader_holds import VersionHold
from packline.output.layout import OutputLayout
from packline.output.version import read_version
from packline.sharding.mesh import Layout, part_of
from packline.trainers.base import Batch

if TYPE_CHECKING:
    from torch.utils.data import DataLoader

log = logging.getLogger("packline")


class Reader:
    """Reads an output as batches, each a dict of int32 arrays.

    A reader stays on the version that it opened. `packline gc` does not delete that version while the reader,
    or a data loader made from it, exists.

    `batch_size` is the global batch size. Each rank gets an equal slice of every batch. With `layout`, each
    `device` gets its part instead. With a `seed`, each epoch is shuffled differently. With `epochs=None`, the
    reader never ends. An epoch's last batch is filled up with rows that carry no loss, unless `drop_last`
    drops that batch. With `shift_labels`, each position of `labels` holds the token to predict at that
    position.

    `keep` names kept fields, such as `source` and `id`. A batch then has an array of objects for each, in
    which `[row, n - 1]` is the value for segment `n` of that row.

    A new loop over the reader continues where the previous loop stopped. After a loop has received the last
    batch, the next loop starts from the beginning.
    """

    def __init__(
        self,
        output: str | os.PathLike[str],
        *,
        split: str = "train",
        batch_size: int,
        seed: int | None = None,
        rank: int = 0,
        world_size: int = 1,
        epochs: int | None = 1,
        drop_last: bool = False,
        shift_labels: bool = False,
        layout: Layout | None = None,
        device: int | None = None,
        keep: Sequence[str] = (),
    ) -> None:
        batch_size = whole_number("batch_size", batch_size, 1)
        seed = None if seed is None else whole_number("seed", seed)
        epochs = None if epochs is None else whole_number("epochs", epochs, 1)
        with reading():
            folder = find_version(output).real()  # resolved now, since a link may be changed during training
            hold = VersionHold(folder)
            version = read_version(folder)
        if split not in version.splits:
            raise ArgumentError(
                f"{folder} has no split {split!r:.40}. Give one of: {', '.join(version.splits)}."
            )
        keep = (keep,) if isinstance(keep, str) else tuple(keep)
        _check_readable(version.layout, keep)
        if layout is None and device is None:
            slots, tokens = _part_of_rank(batch_size, rank, world_size)
        elif isinstance(layout, Layout) and device is not None and (rank, world_size) == (0, 1):
            slots, tokens = _part_of_device(batch_size, version.layout, layout, device)
        else:
            raise ArgumentError("Give either rank and world_size, or a Layout as layout and a device.")
        _check_shift(version.layout, shift_labels, is_cut=tokens != slice(None))
        rows = version.splits[split]
        feed = Feed(
            folder, hold, version.layout, rows, batch_size, seed, epochs, bool(drop_last), slots, keep
        )
        if not feed.steps_per_epoch:
            raise ArgumentError(
                f"The {split} split has {feed.split.tally.rows:,} rows, so drop_last leaves no batch of "
                f"{batch_size:,}. Lower batch_size, or leave drop_last out."
            )
        self._batches = Batches(feed, tokens, shift_labels)
        self._progress = ReaderProgress(feed, version.fingerprint, split)

    @property
    def batches_per_epoch(self) -> int:
        return self._batches.feed.steps_per_epoch

    def __len__(self) -> int:
        """The total number of batches in all the epochs."""
        return len(self._progress)

    def __bool__(self) -> bool:
        """Always true. Without this, `if reader:` would call `__len__`, which fails for an endless reader."""
        return True

    def __iter__(self) -> Iterator[Batch]:
        return self._progress.counted(lambda: map(self._batches.at, self._progress))

    def state_dict(self) -> dict[str, Any]:
        """The reader's position, after the last batch that was handed out. It is the same on every rank."""
        return self._progress.state()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Resume from a saved position. The ranks, the layout and the number of epochs may have changed."""
        self._progress.load(state)

    def data_loader(self, **options: Any) -> "DataLoader[Any]":
        """A torch `DataLoader` of these batches, as int64 tensors. Looping over it advances this reader.

        `options` are passed to `DataLoader`, such as `num_workers` and `pin_memory`.
        """
        try:
            from packline.loading.torch_loader import Loader
        except ImportError as error:
            if not (error.name or "").startswith("torch"):
                raise
            raise RecipeError("data_loader needs PyTorch. Install it with `pip install torch`.") from None
        return Loader(copy.copy(self._batches), self._progress, **options)


def _check_readable(stored: OutputLayout, keep: Sequence[str]) -> None:
    if not stored.profile.tokenized or stored.task == "kto":
        what = "labelled replies" if stored.profile.tokenized else "untokenized records"
        raise ArgumentError(
            f"Reader gives only token ids, and this output holds {what}. Load it with `datasets`."
        )
    names = [name for name in stored.kept if name not in stored.file_spec.widths]
    if missing := [name for name in keep if name not in names]:
        kept = f"Give any of: {', '.join(names)}. For others, run" if names else "Run"
        raise ArgumentError(
            f"The output has not kept {missing[0]!r:.60}. {kept} the recipe again, with the field in "
            "output.keep."
        )


def _part_of_rank(batch_size: int, rank: int, world_size: int) -> tuple[range, slice]:
    """The rows of each global batch that a rank gets, and the tokens of each row (always all of them)."""
    world_size = whole_number("world_size", world_size, 1)
    rank = whole_number("rank", rank, 0, world_size - 1)
    rows, left_over = divmod(batch_size, world_size)
    if left_over:
        raise ArgumentError(
            f"batch_size is {batch_size:,} for all the ranks together, which does not divide among "
            f"{world_size:,}. Give a multiple of world_size."
        )
    return range(rank * rows, (rank + 1) * rows), slice(None)


def _part_of_device(
    batch_size: int, stored: OutputLayout, layout: Layout, device: int
) -> tuple[range, slice]:
    width = next(each.width for each in stored.profile.columns(stored.rows).values() if not each.per_sample)
    if len(layout.axes) == 1:
        layout = Layout(layout.mesh, [*layout.axes, None])
    rows, tokens = part_of(layout, (batch_size, width), device)
    return range(batch_size)[rows], slice(None) if tokens == slice(0, width) else tokens


def _check_shift(stored: OutputLayout, shift_labels: bool, *, is_cut: bool) -> None:
    widths = stored.file_spec.widths
    if "input_ids" not in widths:
        if shift_labels or is_cut:
            raise ArgumentError(
                "These rows hold prompts and replies apart, so they have no labels to shift and no sequence "
                "to cut. For that, write them with output.trainer: generic."
            )
    elif is_cut and not shift_labels and not (stored.profile.label_only_tokens and "labels" in widths):
        log.warning(
            "The layout cuts each sequence between devices, and a model that shifts the labels there loses "
            "one at each cut. Give shift_labels=True, and have the model use the labels as they are."
        )
