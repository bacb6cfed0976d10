"""Sounds for tests, and WAV files of them."""

import base64
import io
import wave

import numpy as np

RATE = 16000


def warble(seconds, seed=0, rate=RATE):
    """Tones that glide over some noise, as 16-bit samples from -1 to 1."""
    draw, t = np.random.default_rng(seed), np.arange(round(seconds * rate)) / rate
    tones = sum(
        np.sin(2 * np.pi * hertz * t + 40 * np.sin(7 * t + hertz)) for hertz in draw.uniform(100, 6000, 5)
    )
    samples = 0.1 * tones * (1.1 + np.sin(11 * t)) / 2 + 0.02 * draw.standard_normal(len(t))
    return (np.round(samples * 32768) / 32768).astype(np.float32)


def wav(samples, rate=RATE):
    """A column of `samples` is a channel."""
    with wave.open(file := io.BytesIO(), "wb") as out:
        out.setparams((samples[0].size, 2, rate, 0, "NONE", ""))
        out.writeframes(np.round(samples * 32768).astype("<i2").tobytes())
    return file.getvalue()


def heard(sound):
    """Samples or a file's bytes, as Chat Completions sends them."""
    data = base64.b64encode(sound if isinstance(sound, bytes) else wav(sound)).decode()
    return {"type": "input_audio", "input_audio": {"data": data, "format": "wav"}}
