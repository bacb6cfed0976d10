"""Images for tests, made by Pillow."""

import base64
import io
import subprocess

import numpy as np
from PIL import Image


def picture(width, height, seed=0, mode="RGB"):
    """Smooth blobs, which survive compression and differ under every flip and turn."""
    blobs = np.random.default_rng(seed).integers(0, 256, (5, 6, len(mode)), np.uint8)
    bands = [Image.fromarray(blobs[..., i]).resize((width, height), Image.BICUBIC) for i in range(len(mode))]
    return Image.merge(mode, bands)


def noise(width, height, seed=0):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8))


def saved(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def filmed(path, frames, rate, *flags):
    codec = flags or ["-c:v", "png"]
    feed = ["ffmpeg", "-v", "error", "-f", "image2pipe", "-framerate", str(rate), "-i", "-", *codec, path]
    subprocess.run(feed, input=b"".join(saved(frame) for frame in frames), check=True)
    return path.read_bytes()


def data_url(file, kind="image/png"):
    return f"data:{kind};base64,{base64.b64encode(file).decode()}"


def part(content):
    """A text, an image or a file's bytes, as Chat Completions sends it."""
    if isinstance(content, str):
        return {"type": "text", "text": content}
    if isinstance(content, dict):
        return content
    return {
        "type": "image_url",
        "image_url": {"url": data_url(content if isinstance(content, bytes) else saved(content))},
    }


def says(role, *contents):
    return {"role": role, "content": [part(content) for content in contents]}
