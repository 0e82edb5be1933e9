"""Open the images of some examples, and give each its name and size. Nothing is copied yet."""

import errno
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from packline.errors import PacklineError, Rejected
from packline.media.folders import ImageFolders, shown_source
from packline.media.headers import MAX_BYTES, Header, read_header
from packline.model.example import Example, Image, Message
from packline.model.example_batch import EXAMPLES, Chats, batch_of, examples_of, notes_on
from packline.model.reasons import BAD_IMAGE, MEDIA, Note
from packline.model.values.arrays import joined
from packline.storage import FileState, Place

_OF_THE_NAME = (errno.ENOENT, errno.EACCES, errno.ENAMETOOLONG, errno.ELOOP)  # and not of the disk


class Opened(NamedTuple):
    examples: pa.RecordBatch
    rejects: list[Note]


class ImageFiles:
    """The files that a batch of examples names, in the state that they have now."""

    def __init__(self, examples: pa.RecordBatch, folders: ImageFolders, refusal: str) -> None:
        """`refusal` says why the run takes no image, if it takes none. No file is touched then."""
        self._examples, self._refusal = examples, refusal
        rows, images = Chats(examples).images()
        self._rows = np.unique(rows)
        sources = [] if refusal else list(filter(None, images.field("source").unique().to_pylist()))
        # Object storage reads many files side by side, so such a folder runs the reads if there is one.
        self._remote = next((each for each in folders.allowed if "://" in str(each)), folders.start)
        found = self._remote.each(lambda source: _find(folders, source), sources)
        self._found = dict(zip(sources, found, strict=True))

    @property
    def states(self) -> list[str] | None:
        """What must stay the same for `open` to give the same result. None if a change could go unnoticed."""
        if any(not isinstance(each, Rejected) and not each[1].settled for each in self._found.values()):
            return None
        return [
            each.message if isinstance(each, Rejected) else f"{each[0]} {each[1].identity}"
            for each in self._found.values()
        ]

    def open(self) -> Opened:
        examples, rows = self._examples, self._rows
        opened, places, rejects = [], [], []
        with warnings.catch_warnings(action="ignore"):  # Pillow warns of odd metadata
            headers = dict(zip(self._found, self._remote.each(self._header, list(self._found)), strict=True))
            for row, example in zip(rows.tolist(), examples_of(examples.take(rows)), strict=True):
                try:
                    opened.append(self._opened(example, headers))
                    places.append((examples["number"][row].as_py(), examples["line"][row].as_py()))
                except Rejected as error:
                    rejects.append((row, error.reason, error.message))
        others = examples.take(np.delete(np.arange(len(examples)), rows))
        both = joined([others, batch_of(opened, places)], EXAMPLES)
        return Opened(both.take(np.argsort(both["number"].to_numpy())), notes_on(examples, rejects))

    def _header(self, source: str) -> Header | Rejected:
        if isinstance(found := self._found[source], Rejected):
            return found
        try:
            with _as_rejected(source):
                data = found[0].read_bytes()
            return read_header(data, f"The image {shown_source(source)}")
        except Rejected as error:
            return Rejected(*error.args)  # without the traceback, which holds the file's bytes

    def _opened(self, example: Example, headers: dict[str, Header | Rejected]) -> Example:
        def image(given: Image, number: int) -> Image:
            header = (
                headers[given.source]
                if given.source
                else read_header(given.data or b"", f"An image in message {number}")
            )
            if isinstance(header, Rejected):
                raise header
            return Image(given.part, given.source, None, *header)

        def message(given: Message, number: int) -> Message:
            return (
                replace(given, images=[image(each, number) for each in given.images])
                if given.images
                else given
            )

        if self._refusal:
            raise Rejected(MEDIA, f"The record has an image, but {self._refusal}")
        first, *second = ([message(each, n) for n, each in enumerate(side, 1)] for side in example.sides)
        return replace(example, messages=first, dispreferred=second[0] if second else None)


def _find(folders: ImageFolders, source: str) -> tuple[Place, FileState] | Rejected:
    what = f"The image {shown_source(source)}"
    try:
        with _as_rejected(source):
            place = folders.find(source)
            state = place.settled_state()
    except Rejected as error:
        return error.with_traceback(None)
    if state is None:
        remedy = "Correct its path, or set the source's image_folder to where relative paths start."
        return Rejected(BAD_IMAGE, f"{what} is missing: {place} is no file.", remedy)
    if state.size > MAX_BYTES:
        return Rejected(BAD_IMAGE, f"{what} is over {MAX_BYTES >> 20} MiB.", "Scale it down.")
    return place, state


@contextmanager
def _as_rejected(source: str) -> Iterator[None]:
    try:
        yield
    except UnicodeEncodeError:
        problem = f"This machine's locale can't spell the image {shown_source(source)}."
        raise PacklineError(f"{problem} Set PYTHONUTF8=1.") from None
    except OSError as error:
        if error.errno not in _OF_THE_NAME:
            raise
        problem = f"The image {shown_source(source)} can't be read ({error.strerror})."
        raise Rejected(BAD_IMAGE, problem, "Check its path and its permissions.") from None
