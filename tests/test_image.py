"""Decoding and resizing, against Pillow."""

import io
import json
import struct
import subprocess

import numpy as np
import pytest
from pictures import VISION, drawing, files, raw_png, saved
from PIL import Image, ImageOps
from support import BUILD

FILES = files()
UNREADABLE, TOO_LARGE = 1, 2


@pytest.fixture
def decode(tmp_path):
    def run(data, *limits, outcome=0):
        (tmp_path / "picture").write_bytes(data)
        command = [BUILD / "image_driver", tmp_path / "picture", *map(str, limits)]
        done = subprocess.run(command, capture_output=True)
        assert (done.returncode, done.stderr) == (outcome, b""), done.stdout[:200]
        return done.stdout.decode() if outcome else Image.open(io.BytesIO(done.stdout))

    return run


@pytest.mark.parametrize("name", FILES)
def test_a_file_decodes_as_in_pillow(decode, name):
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(FILES[name]))).convert("RGBA")
    expected = Image.new("RGB", upright.size, "white")
    expected.paste(upright, mask=upright)
    assert np.array_equal(decode(FILES[name]), expected)


def test_grey_of_16_bits_keeps_its_high_byte(decode):
    """Pillow would clip it to white."""
    grey = np.array(drawing().convert("L"))
    found = decode(saved(Image.fromarray(grey * np.uint16(257))))
    assert np.array_equal(found, np.stack([grey] * 3, axis=-1))


@pytest.mark.parametrize("size", [(1, 1), (61, 43), (64, 500), (96, 64), (1001, 333), (900, 9)])
def test_resizing_gives_pillows_bytes(decode, size):
    picture = drawing(*size).convert("RGB")
    found = decode(saved(picture), 6, 20)
    # The width goes first, which newer versions of Pillow do not always do of their own accord.
    narrowed = picture.resize((found.width, picture.height), Image.Resampling.BICUBIC)
    assert np.array_equal(found, narrowed.resize(found.size, Image.Resampling.BICUBIC))


def test_sizes_are_those_of_transformers(decode):
    sizes = json.loads((VISION / "case.json").read_text())["sizes_for_64_to_1024_tokens"]
    for given, fitted in sizes.items():
        blank = saved(Image.new("1", tuple(map(int, given.split("x")))))
        assert "{}x{}".format(*decode(blank, 64, 1024).size) == fitted


@pytest.mark.parametrize("name", ["png RGB", "jpeg RGB", "jpeg progressive", "webp lossy", "gif"])
def test_a_file_that_is_cut_short_is_damaged(decode, name):
    for length in (13, len(FILES[name]) // 2, len(FILES[name]) - 40):
        why = decode(FILES[name][:length], outcome=UNREADABLE)
        assert why.lower().startswith(f"a damaged {name.split()[0]}: ")


def test_other_formats_are_named_as_such(decode):
    for data in (b"x", saved(drawing(), "TIFF"), b"<svg></svg>"):
        assert decode(data, outcome=UNREADABLE) == "it is not a PNG, JPEG, WebP or GIF"


def test_a_jpeg_of_endless_scans_is_damaged(decode):
    data = FILES["jpeg progressive"]
    last_scan = data[data.rindex(b"\xff\xda") : -2]
    assert "more than 100 scans" in decode(data[:-2] + last_scan * 100, outcome=UNREADABLE)


def test_the_declared_size_is_checked_before_decoding(decode):
    def patched(name, marker, offset, size):
        at = FILES[name].index(marker) + offset
        return FILES[name][:at] + size + FILES[name][at + len(size) :]

    for data in (
        raw_png(9000, 9000, []),
        patched("jpeg RGB", b"\xff\xc0", 5, struct.pack(">HH", 9000, 9000)),
        patched("webp lossy", b"\x9d\x01\x2a", 3, struct.pack("<HH", 9000, 9000)),
        patched("gif", b"GIF", 6, struct.pack("<HH", 9000, 9000)),
    ):
        assert "9000 x 9000 pixels; the limit is" in decode(data, outcome=TOO_LARGE)
    assert "at most 200 times" in decode(raw_png(2, 401, []), outcome=TOO_LARGE)
