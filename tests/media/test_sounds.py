"""Sound files to samples."""

import random
import shutil
import struct
import subprocess

import numpy as np
import pytest
from support.sounds import RATE, warble, wav

needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="ffmpeg is not installed")
SOUND = warble(0.5)


def recoded(file, path, *flags):
    subprocess.run(["ffmpeg", "-v", "error", "-y", "-i", "-", *flags, path], input=file, check=True)
    return path.read_bytes()


def test_channels_are_averaged(ask):
    channels = np.stack([warble(0.1, seed) for seed in range(3)], 1)
    assert np.abs(ask("sound", wav(channels)) - channels.mean(1)).max() < 1e-7


@needs_ffmpeg
@pytest.mark.parametrize(
    ("name", "codec", "limit"),
    [
        *(("a.wav", f"pcm_{kind}le", 0) for kind in ("s24", "s32", "f32", "f64")),
        ("a.wav", "pcm_u8", 2**-7),
        ("a.wav", "pcm_mulaw", 2**-6),
        ("a.flac", "flac", 0),
        ("a.m4a", "alac", 0),
        ("a.mp3", "libmp3lame", 0.1),
        ("a.webm", "libopus", 0.1),
    ],
)
def test_formats(ask, tmp_path, name, codec, limit):
    got = ask("sound", recoded(wav(SOUND), tmp_path / name, "-c:a", codec, "-b:a", "128k"))
    assert abs(len(got) - len(SOUND)) <= RATE // 50
    assert np.abs(got[:7000] - SOUND[:7000]).max() <= limit


@needs_ffmpeg
def test_a_recording_from_a_pipe_states_no_length(ask):
    command = ["ffmpeg", "-v", "error", "-i", "-", "-f", "wav", "-"]
    piped = subprocess.run(command, input=wav(SOUND), capture_output=True, check=True).stdout
    assert np.array_equal(ask("sound", piped), SOUND)


@pytest.mark.parametrize("rate", [8000, 11025, 22050, 44100, 48000, 44101])
def test_resampling_keeps_what_fits_and_drops_the_rest(ask, rate):
    def tones(count, at, pitches):
        return sum(0.1 * np.sin(2 * np.pi * hertz * np.arange(count) / at + hertz) for hertz in pitches)

    band = min(rate, RATE) / 2
    kept, dropped = [50, 0.3 * band, 0.9 * band], [h for h in (8010, 9000, 21000) if h < rate / 2]
    got = ask("sound", wav(tones(rate, rate, kept + dropped), rate))
    assert len(got) == RATE and np.abs(got - tones(RATE, RATE, kept))[200:-200].max() < 2e-4


def test_bad_files(ask):
    file = wav(SOUND)
    floats = file[:20] + struct.pack("<HHIIHH", 3, 1, RATE, 0, 4, 32) + file[36:44]
    for bad, words in [
        (file[:30], "cut short"),
        (file[:-100], "cut short"),
        (file[:40] + bytes(4), "no sound"),
        (file[:24] + struct.pack("<I", 7) + file[28:], "claims 7 samples a second"),
        (floats + np.full(len(SOUND) // 2, np.nan, "<f4").tobytes(), "its sample 0 is"),
        (wav(np.zeros(1_100_000), 1000), "BUDGET_TOO_SMALL: it is too long"),
        (random.Random(1).randbytes(500), "ffmpeg"),
    ]:
        assert words in ask("sound", bad)
