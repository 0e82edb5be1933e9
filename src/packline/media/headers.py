"""Read an image's size from its header, and check that its file is whole. Pillow does the parsing."""

import io
import re
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import xxhash

from packline.errors import Rejected
from packline.model.reasons import BAD_IMAGE

if TYPE_CHECKING:
    import PIL.Image

MAX_BYTES = 64 << 20
MAX_PIXELS = 80_000_000  # a little under what Pillow decodes without a warning

# Pillow's name for each format, and the ending of such files. An MPO file is a JPEG file with more pictures.
_ENDINGS = {
    "JPEG": "jpg",
    "PNG": "png",
    "WEBP": "webp",
    "GIF": "gif",
    "BMP": "bmp",
    "TIFF": "tif",
    "AVIF": "avif",
}
_ALSO = {"MPO": "jpg"}
FILE_START = re.compile(
    rb"\xff\xd8\xff|\x89PNG|RIFF....WEBP|GIF8[79]a|BM....\0{4}|II\*\0|MM\0\*|....ftypavi", re.DOTALL
)

_ORIENTATION, _QUARTER_TURNS = 274, (5, 6, 7, 8)
_IN_A_SCAN = [0x00, *range(0xD0, 0xD8), 0xFF]  # after 0xFF, any other byte makes a marker
_JPEG_SCAN, _JPEG_END = 0xDA, 0xD9
# What may stand between two scans: tables, a scan's header, an application's data and comments.
_BETWEEN_SCANS = {0xC4, 0xCC, 0xDA, 0xDB, 0xDC, 0xDD, *range(0xE0, 0xF0), 0xFE}
_PNG_METADATA = (b"eXIf", b"Raw profile type exif", b"XML:com.adobe.xmp")


class Header(NamedTuple):
    name: str
    size: int
    width: int
    height: int


def digest_of(data: bytes) -> str:
    return xxhash.xxh3_128_hexdigest(data)


def is_named(data: bytes, name: str) -> bool:
    """Whether these are the bytes of the image with this name."""
    return name.startswith(digest_of(data))


def read_header(data: bytes, what: str) -> Header:
    """Raises `Rejected` for an image that is damaged or too large. `what` starts that error's message."""
    import PIL.Image

    too_large = Rejected(BAD_IMAGE, f"{what} has over {MAX_PIXELS:,} pixels.", "Scale it down.")
    try:
        with _opened(data) as image:
            if image.width * image.height > MAX_PIXELS:
                raise too_large
            if image.mode in ("I", "F"):
                problem = f"{what} has signed or 32-bit values, which do not say how bright they are."
                raise Rejected(BAD_IMAGE, problem, "Save it with 8 or 16 bits.")
            name = f"{digest_of(data)}.{(_ENDINGS | _ALSO)[str(image.format)]}"
            return Header(name, len(data), *_upright_size(image, data))
    except PIL.Image.DecompressionBombError:
        raise too_large from None
    except PIL.UnidentifiedImageError:
        problem = f"{what} is damaged, or is in none of these formats: {', '.join(_ENDINGS)}."
        is_pointer = data.startswith(b"version https://git-lfs")
        raise Rejected(BAD_IMAGE, problem, "Run `git lfs pull`." if is_pointer else "Replace it.") from None
    except (Rejected, MemoryError):
        raise
    except Exception as error:  # Pillow's parsers raise many kinds of error
        raise Rejected(BAD_IMAGE, f"{what} is damaged ({error!s:.80}).", "Replace it.") from None


def decoded(data: bytes) -> "PIL.Image.Image":
    """The image as a viewer shows it, in 8-bit RGB."""
    import PIL.Image
    import PIL.ImageOps

    with _opened(data) as opened:
        image = PIL.ImageOps.exif_transpose(opened)
    # Pillow's own conversion makes a 16-bit image white, and a dark drawing on a transparent ground black.
    if image.mode.startswith("I;16"):
        image = PIL.Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = PIL.Image.alpha_composite(PIL.Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def blank(width: int, height: int) -> "PIL.Image.Image":
    import PIL.Image

    return PIL.Image.new("RGB", (int(width), int(height)))


def _opened(data: bytes) -> "PIL.Image.Image":
    import PIL.Image

    return PIL.Image.open(io.BytesIO(data), formats=list(_ENDINGS))


def _upright_size(image: "PIL.Image.Image", data: bytes) -> tuple[int, int]:
    """The width and height after EXIF rotation. Raises an error if the file is not whole."""
    import PIL.Image

    if image.format in ("JPEG", "MPO"):
        _require_whole_jpeg(data)
    elif image.format == "PNG":
        _opened(data).verify()  # compares the checksums
        pixels_at = data.index(b"IDAT")
        if any(data.find(each, pixels_at) >= 0 for each in _PNG_METADATA):  # Pillow finds these by decoding
            return decoded(data).size
    elif image.format != "WEBP":  # opening a WebP file checks its length. The rare formats have no such check
        return decoded(data).size
    is_turned = PIL.Image.Image.getexif(image).get(_ORIENTATION) in _QUARTER_TURNS  # a PNG's own would decode
    return (image.height, image.width) if is_turned else image.size


def _require_whole_jpeg(data: bytes) -> None:
    """Follow the markers to the end of the file's first picture."""
    values, at, has_scan = np.frombuffer(data, np.uint8), 2, False
    places = np.flatnonzero(values[:-1] == 0xFF)
    for place in places[~np.isin(values[places + 1], _IN_A_SCAN, kind="table")].tolist():
        if place < at:
            continue
        marker = data[place + 1]
        if has_scan and marker == _JPEG_END:
            return
        if has_scan and marker not in _BETWEEN_SCANS:
            raise ValueError("its pixels have stray bytes")
        at, has_scan = (
            place + 2 + int.from_bytes(data[place + 2 : place + 4]),
            has_scan or marker == _JPEG_SCAN,
        )
    raise ValueError("it breaks off")
