"""A header gives the size that decoding gives, and a file that is not whole is rejected."""

import io
import random
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageFile, ImageOps

from packline.errors import Rejected
from packline.media.headers import MAX_PIXELS, decoded, read_header
from tests.media.pictures import picture

FORMATS = ["JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF"]


def decoded_size(data):
    return ImageOps.exif_transpose(Image.open(io.BytesIO(data))).size


def png_chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


@pytest.mark.parametrize("format", FORMATS)
def test_the_size_is_that_of_the_upright_image(format):
    files = [picture(40, 24, 0, format, orientation) for orientation in range(9)]

    assert [read_header(each, "It")[2:] for each in files] == list(map(decoded_size, files))


def test_a_png_may_have_its_rotation_after_its_pixels():
    exif, plain = Image.Exif(), picture(40, 24, 0, "PNG")
    exif[274] = 6
    data = plain[:-12] + png_chunk(b"eXIf", exif.tobytes()[6:]) + plain[-12:]

    assert read_header(data, "It")[2:] == decoded_size(data) == (24, 40)


@pytest.mark.parametrize(
    ("format", "options"),
    [
        ("JPEG", {}),
        ("JPEG", {"progressive": True}),
        ("JPEG", {"restart_marker_blocks": 1}),
        ("PNG", {}),
        ("WEBP", {}),
    ],
)
def test_the_usual_formats_are_not_decoded(monkeypatch, format, options):
    data = picture(40, 24, 0, format, 6, **options)
    monkeypatch.setattr(ImageFile.ImageFile, "load", None)

    assert read_header(data + b"what a camera appends \xff\x01", "It")[2:] == (24, 40)


@pytest.mark.parametrize("format", FORMATS)
def test_a_file_that_is_cut_off_is_rejected_unless_it_still_decodes(format):
    data = picture(200, 150, 0, format)

    for length in [0, 1, len(data) - 1, *random.Random(0).sample(range(len(data)), 40)]:
        try:
            header = read_header(data[:length], "It")
        except Rejected as error:
            assert error.reason == "bad_image"
        else:
            assert header[2:] == decoded_size(data[:length])


def test_a_cameras_file_may_have_more_pictures():
    Image.new("RGB", (40, 24)).save(
        file := io.BytesIO(), "MPO", save_all=True, append_images=[Image.new("RGB", (8, 8))]
    )

    assert read_header(file.getvalue(), "It")[2:] == (40, 24)


def test_a_thumbnails_end_is_not_taken_for_the_end_of_a_jpeg_file():
    data = picture(200, 150, comment=picture(8, 8))

    with pytest.raises(Rejected, match="breaks off"):
        read_header(data[:-100], "It")


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_a_stretch_of_stray_bytes_is_noticed(format):
    data = picture(900, 700, 0, format)

    with pytest.raises(Rejected, match="is damaged"):
        read_header(data[:-1500] + random.Random(0).randbytes(1400) + data[-100:], "It")


@pytest.mark.parametrize("side", [int(MAX_PIXELS**0.5) + 1, 60_000])
@pytest.mark.filterwarnings("ignore")
def test_too_many_pixels_are_refused_from_the_header(side):
    plain = picture(8, 8, 0, "PNG")
    data = plain[:8] + png_chunk(b"IHDR", struct.pack(">II", side, side) + plain[24:29]) + plain[33:]

    with pytest.raises(Rejected, match="has over 80,000,000 pixels"):
        read_header(data, "It")


def saved(image, format, **options):
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


@pytest.mark.parametrize(("format", "kind"), [("PNG", "<u2"), ("TIFF", "<u2"), ("TIFF", ">u2")])
def test_a_16_bit_image_keeps_its_shades(format, kind):
    data = saved(Image.fromarray(np.array([[0, 0x4000, 0x8000, 0xFFFF]], kind)), format)
    assert np.asarray(decoded(data))[0].tolist() == [[shade] * 3 for shade in (0, 64, 128, 255)]


@pytest.mark.parametrize(
    ("format", "mode"), [("PNG", "RGBA"), ("PNG", "LA"), ("PNG", "P"), ("GIF", "RGBA"), ("WEBP", "RGBA")]
)
def test_a_transparent_ground_is_white(format, mode):
    drawing = Image.fromarray(np.array([[[0, 0, 0, 0], [0, 0, 0, 255]]], np.uint8)).convert(mode)
    assert np.asarray(decoded(saved(drawing, format, lossless=True)))[0].tolist() == [[255] * 3, [0] * 3]


@pytest.mark.parametrize("kind", [np.int32, np.float32])
def test_values_of_no_known_range_are_rejected(kind):
    with pytest.raises(Rejected, match="32-bit"):
        read_header(saved(Image.fromarray(np.ones((4, 4), kind)), "TIFF"), "It")
