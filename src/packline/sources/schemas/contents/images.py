"""Read what a record says about its images: in a message's parts, or in a column with `<image>` marks.

No file is opened here. Export does that afterwards, in stages/export/images.py.
"""

import base64
import binascii
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from packline.errors import Rejected
from packline.media.headers import FILE_START
from packline.model.conventions.keys import IMAGE_MARK, IMAGES
from packline.model.conventions.media_names import AUDIO_OR_VIDEO_ENDING
from packline.model.example import Example, Image, Message, images_in
from packline.model.reasons import BAD_IMAGE, IMAGE_MARKS, MEDIA, TOO_LARGE
from packline.sources.limits import NOT_TEXT
from packline.sources.schemas.base import media, unsupported
from packline.sources.schemas.fields import Fields
from packline.sources.schemas.shapes import structure_in
from packline.sources.schemas.switches import as_flag

MAX_IMAGES = 1000  # in one chat
_LONGEST_PATH = 4096

# The keys under which the various formats have an image, or an object around it. A file's bytes come first.
_CONTENTS = ("bytes", "data", "base64", "b64_json")
_HOLDERS = (
    *("image", "image_url", "input_image", "source", "inline_data", "file_data"),
    *("path", "url", "file_uri", "s3Location", "uri", "value"),
)
_ABOUT = ("type", "format", "mime_type", "media_type", "detail")
_SIZES = ("min_pixels", "max_pixels", "resized_height", "resized_width")  # Qwen's scripts read these
_AUDIO_OR_VIDEO = re.compile(rf"({AUDIO_OR_VIDEO_ENDING})(\?\S*)?$", re.IGNORECASE)
_GROUNDING = re.compile("<bbox>|<ref-object>")  # ms-swift fills these marks from `objects`
_DATA_URI = re.compile(r"data:([\w.+-]*)/?[^,]{0,200},", re.IGNORECASE)
# Beside an image, such a field says where the image came from.
_ORIGIN = re.compile(
    r"((image|img|coco|flickr|file)_?)?(id|path|url|uri|(file_?)?name|file|source)s?", re.IGNORECASE
)


def read_image(holder: Fields, position: int, place: str) -> Image:
    """Read a part, or an object such as `datasets` stores. If it has no source, a column must supply one."""
    if key := holder.first(_SIZES):
        problem = f"An image in {place} has its own '{key}', and a processor has one size for all images."
        raise Rejected(BAD_IMAGE, problem, "Remove it, and set the size under the recipe's `images`.")
    for key in _ABOUT:
        if (kind := str(holder.take(key)).partition("/")[0]) in ("audio", "video", "application", "text"):
            raise media(f"{kind} data in {place}")
    given = [key for key in (*_CONTENTS, *_HOLDERS) if holder.take(key)]
    if not given:
        if holder.get("file_id"):
            raise Rejected(BAD_IMAGE, f"An image in {place} has only a file_id.", "Give its path instead.")
        if "index" in holder:
            holder.reading.image_indexes.append(holder.take("index"))
        return Image(position)
    if type(holder.get(given[0])) is dict:
        return read_image(holder.open(given[0]), position, place)
    return _image_from(holder.get(given[0]), position, place, is_content=given[0] in _CONTENTS)


def _image_from(value: Any, position: int, place: str, *, is_content: bool = False) -> Image:
    if type(value) is not str:
        problem = f"An image in {place} is {value!r:.60}."
        raise Rejected(BAD_IMAGE, problem, "Give its path, a data URI or its file's bytes.")
    if uri := _DATA_URI.match(value):
        if uri[1].lower() in ("audio", "video"):
            raise media(f"{uri[1].lower()} data in {place}")
        value = value[uri.end() :]
    if not (uri or is_content or value.startswith(NOT_TEXT) or _is_base64_image(value)):
        if len(value) > _LONGEST_PATH:
            problem = f"An image in {place} is neither a path nor an image's bytes in base64."
            raise Rejected(BAD_IMAGE, problem, "Correct it.")
        if ending := _AUDIO_OR_VIDEO.search(value):
            raise media(f"a {ending[1]} file in {place}")
        return Image(position, source=value.strip())
    with suppress(ValueError):
        if data := base64.b64decode(value.removeprefix(NOT_TEXT) + "==", altchars=b"-_"):
            return Image(position, data=data)
    problem = f"An image in {place} is not the bytes of an image file, nor those bytes in base64."
    raise Rejected(BAD_IMAGE, problem, "Give the file's path or its bytes.")


def _is_base64_image(text: str) -> bool:
    with suppress(binascii.Error, ValueError):
        return "." not in text and bool(FILE_START.match(base64.b64decode(text[:16])))
    return False


def take_column(holder: Fields, place: str) -> list[Image] | None:
    """Take the images that a record or a message lists. None if it has no such field."""
    keys = [key for key in IMAGES if key in holder and as_flag(holder.get(key)) is None]
    if not keys:
        return None
    key = next((key for key in keys if structure_in(holder.get(key))), keys[0])
    value = structure_in(holder.take(key))
    listed = value if type(value) is list else [value] if value else []
    _require_few(len(listed))
    images = [
        read_image(holder.open(key, each), 0, place or f"'{key}'")
        if type(each) is dict
        else _image_from(each, 0, place or f"'{key}'")
        for each in listed
    ]
    if type(value) is list and not all(map(_is_known, images)):
        raise Rejected(
            BAD_IMAGE, f"An image in {place or repr(key)} is empty.", "Fill it, or remove the record."
        )
    return list(filter(_is_known, images))


def has_column(record: Fields) -> bool:
    return any(structure_in(record.get(key)) and as_flag(record.get(key)) is None for key in IMAGES)


def with_images(example: Example, record: Fields) -> Example:
    """Put the images of the record's column in their places, and check all the chat's images."""
    listed = take_column(record, "")
    if listed is None and not images_in(*example.sides):
        return example
    if listed and record.reading.image_indexes:
        listed = _by_index(listed, record.reading.image_indexes, example.messages)
    sides = [placed(side, listed) for side in example.sides]
    for side in sides:
        _require_few(len(images_in(side)))
        for number, message in enumerate(side, 1):
            if message.images and message.role == "assistant":
                problem = f"Message {number} is a reply with an image, and these models write only text."
                raise Rejected(MEDIA, problem, "Move the image to a user's message.")
            if record.get("objects") and (mark := _GROUNDING.search(message.text)):
                raise unsupported(f"'objects' for the mark {mark[0]}")
    _set_origins_aside(record, images_in(sides[0]))
    return replace(example, messages=sides[0], dispreferred=sides[1] if example.dispreferred else None)


def _by_index(listed: list[Image], indexes: list[Any], messages: list[Message]) -> list[Image]:
    """The images in the order of their parts. A pair may give the indexes once for each side."""
    count = sum(not _is_known(image) for image in images_in(messages))
    if len(indexes) < count or set(map(repr, indexes[:count])) != set(map(repr, range(len(listed)))):
        problem = (
            f"The image parts' indexes are {indexes!r:.60}, and the number of images is {len(listed):,}."
        )
        raise Rejected(IMAGE_MARKS, problem, "Count the record's images from 0, and use each.")
    return [listed[index] for index in indexes[:count]]


def placed(messages: list[Message], listed: list[Image] | None) -> list[Message]:
    """Fill the places that the messages have for images: parts that have no source, or else marks."""
    own = images_in(messages)
    if own and all(map(_is_known, own)) and (not listed or _files(own) == _files(listed)):
        return messages
    if not own:
        messages = list(map(_with_marks_as_parts, messages))
    places, listed = sum(not _is_known(image) for image in images_in(messages)), listed or []
    users = [n for n, each in enumerate(messages) if each.role == "user" or len(messages) == 1]
    if listed and not images_in(messages) and users and 1 in (len(listed), len(users)):
        # As in TRL and ms-swift, the images then open the first question.
        messages[users[0]], places = _after_images(messages[users[0]], len(listed)), len(listed)
    if places != len(listed):
        what = "image parts without a source" if own else f"{IMAGE_MARK} marks"
        problem = (
            f"The number of {what} is {places:,}, but the number of images beside them is {len(listed):,}."
        )
        raise Rejected(IMAGE_MARKS, problem, "Give one for each image, where that image belongs.")
    supply = iter(listed)
    return [_filled(each, supply) if each.images else each for each in messages]


def _is_known(image: Image) -> bool:
    return bool(image.source or image.data)


def _files(images: list[Image]) -> list[tuple[str, bytes | None]]:
    return [(image.source, image.data) for image in images]


def _with_marks_as_parts(message: Message) -> Message:
    if message.result is not None or IMAGE_MARK not in message.text:
        return message
    parts, images = list[str](), list[Image]()
    for text in message.parts or [message.text]:
        for piece in filter(None, re.split(f"({IMAGE_MARK})", text, maxsplit=MAX_IMAGES + 1)):
            images += [Image(len(parts))] if piece == IMAGE_MARK else []
            parts.append("" if piece == IMAGE_MARK else piece)
    return replace(message, content="", parts=parts, images=images) if images else message


def _after_images(message: Message, count: int) -> Message:
    parts = [""] * count + list(filter(None, message.parts or [message.text]))
    return replace(message, content="", parts=parts, images=list(map(Image, range(count))))


def _filled(message: Message, supply: Iterator[Image]) -> Message:
    images = [
        each if _is_known(each) else replace(next(supply), part=each.part) for each in message.images or ()
    ]
    return replace(message, images=images)


def _require_few(count: int) -> None:
    if count > MAX_IMAGES:
        raise Rejected(TOO_LARGE, f"The chat has over {MAX_IMAGES:,} images.", "Split it.")


def _set_origins_aside(record: Fields, images: list[Image]) -> None:
    """A data set often has an image's id, file name or address beside the image. That is no second image."""
    names = {image.source.rpartition("/")[2] for image in images}

    def is_origin(key: str, value: Any) -> bool:
        if type(value) is int or key.lower().endswith("id"):
            return True
        # An image that the record holds has no name to compare, but prose is no name.
        return type(value) is str and (
            value.rpartition("/")[2] in names or ("" in names and value.count(" ") < 4)
        )

    for key, value in record.rest().items() if images else ():
        values = value if type(value) is list else [value]
        if (
            _ORIGIN.fullmatch(key)
            and len(values) <= len(images)
            and all(is_origin(key, each) for each in values)
        ):
            record.set_aside(key)
