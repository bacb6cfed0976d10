"""Decoding and resizing, against Pillow."""

import hashlib
import io
import random
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps
from support.pictures import noise, picture, saved


def as_pillow_shows(file):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGBA")
    return np.asarray(Image.alpha_composite(Image.new("RGBA", image.size, "white"), image))[..., :3]


def png(width, height, depth, colour, rows, interlaced=False):
    head = struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, interlaced)
    data = zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows))
    chunks = [b"IHDR" + head, b"IDAT" + data, b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks
    )


def interlaced(image):
    passes = [
        (0, 0, 8, 8),
        (0, 4, 8, 8),
        (4, 0, 8, 4),
        (0, 2, 4, 4),
        (2, 0, 4, 2),
        (0, 1, 2, 2),
        (1, 0, 2, 1),
    ]
    rows = [row for y, x, down, across in passes for row in np.asarray(image)[y::down, x::across] if row.size]
    return png(*image.size, 8, 2, rows, interlaced=True)


RGB, RGBA = picture(61, 43), picture(61, 43, mode="RGBA")
MOVING = dict(save_all=True, append_images=[picture(61, 43, 1)])
FILES = {
    "png": saved(RGB),
    "png-alpha": saved(RGBA),
    "png-grey": saved(RGB.convert("L")),
    "png-grey-alpha": saved(RGBA.convert("LA")),
    "png-1-bit": saved(RGB.convert("1")),
    "png-palette": saved(RGB.quantize(13), bits=4),
    "png-palette-alpha": saved(RGBA.quantize(40)),
    "png-colour-key": saved(RGB, transparency=RGB.getpixel((5, 5))),
    "png-interlaced": interlaced(RGB),
    "png-interlaced-tiny": interlaced(noise(3, 2)),
    "png-moving": saved(RGB, **MOVING),
    "jpeg": saved(RGB, "JPEG"),
    "jpeg-full-chroma": saved(RGB, "JPEG", subsampling=0),
    "jpeg-progressive": saved(RGB, "JPEG", progressive=True),
    "jpeg-grey": saved(RGB.convert("L"), "JPEG"),
    "jpeg-cmyk": saved(picture(61, 43, mode="CMYK"), "JPEG"),
    "webp": saved(RGB, "WEBP"),
    "webp-alpha": saved(RGBA, "WEBP"),
    "webp-lossless": saved(RGBA, "WEBP", lossless=True),
    "webp-moving": saved(RGB, "WEBP", **MOVING),
    "gif": saved(RGB, "GIF", interlace=False),
    "gif-interlaced-clear": saved(RGB.quantize(9), "GIF", transparency=3),
    "gif-moving": saved(RGB, "GIF", **MOVING),
}


@pytest.mark.parametrize("name", FILES)
def test_decodes_as_pillow_does(ask, name):
    np.testing.assert_array_equal(ask("decode", FILES[name]), as_pillow_shows(FILES[name]))


@pytest.mark.parametrize("channels", [1, 3])
def test_sixteen_bits_are_scaled(ask, channels):
    samples = np.random.default_rng(0).integers(0, 65536, (9, 7, channels)).astype(">u2")
    got = ask("decode", png(7, 9, 16, channels - 1, samples))
    assert (got == np.round(samples / 257)).all()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("endian", "<>")
def test_every_orientation_comes_upright(ask, kind, endian):
    for orientation in range(10):
        exif = Image.Exif()
        exif.endian = endian
        exif[0x10F], exif[0x112] = "a maker", orientation
        file = saved(RGB, kind, exif=exif)
        np.testing.assert_array_equal(ask("decode", file), as_pillow_shows(file))


@pytest.mark.parametrize(("verb", "kind"), [("resize", Image.BICUBIC), ("lanczos", Image.LANCZOS)])
def test_resizes_as_pillow_does(ask, verb, kind):
    draw = random.Random(1)
    cases = [[int(2 ** draw.uniform(0, 8.5)) for _ in range(4)] for _ in range(300)]
    cases += [
        (3, 2000, 56, 448),
        (3, 400, 56, 4480),
        (2000, 3, 448, 56),
        (64, 48, 64, 48),
        (640, 480, 640, 96),
    ]
    for seed, sizes in enumerate(cases):
        image = noise(*sizes[:2], seed)
        want = np.asarray(image.resize(sizes[2:], kind))
        assert np.array_equal(ask(verb, image.tobytes(), sizes), want), sizes


def test_refusals_say_why(ask):
    for kind in ("BMP", "TIFF", "ICO", "PDF"):
        assert ask("decode", saved(RGB, kind)).startswith(f"UNSUPPORTED: it is {kind}")
    assert "HEIC" in ask("decode", b"\0\0\0\x18ftypheic")
    assert "unknown format" in ask("decode", b"hello")
    assert "empty" in ask("decode", b"")
    assert "60000 x 60000 pixels" in ask("decode", png(60000, 60000, 8, 2, []))
    assert "2000000000 x 1 pixels" in ask("decode", png(2_000_000_000, 1, 8, 2, []))
    scan = FILES["jpeg-progressive"].rindex(b"\xff\xda")
    endless = FILES["jpeg-progressive"][:-2] + FILES["jpeg-progressive"][scan:-2] * 200 + b"\xff\xd9"
    assert ask("decode", endless).startswith("INVALID_ARGUMENT")


@pytest.mark.parametrize("name", [name for name in FILES if "moving" not in name])
def test_a_cut_file_is_refused_or_whole(ask, name):
    file, whole = FILES[name], as_pillow_shows(FILES[name])
    for size in [*range(0, len(file), 13), *range(len(file) - 30, len(file))]:
        got = ask("decode", file[:size])
        assert isinstance(got, str) or np.array_equal(got, whole), size


def test_damage_does_no_harm(ask):
    draw, exif = random.Random(2), Image.Exif()
    exif[0x112] = 6
    refused = 0
    for file in [*FILES.values(), *(saved(RGB, kind, exif=exif) for kind in ("JPEG", "PNG", "WEBP"))] * 40:
        damaged = bytearray(file)
        for _ in range(draw.randint(1, 4)):
            damaged[draw.randrange(min(len(file), draw.choice([60, 1 << 20])))] = draw.randrange(256)
        refused += isinstance(ask("decode", bytes(damaged)), str)
    assert refused > 400


def test_digest_is_sha256(ask):
    for size in [*range(130), 100_000]:
        data = random.Random(size).randbytes(size)
        assert ask("hash", data) == hashlib.sha256(data).hexdigest()
