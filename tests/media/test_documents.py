"""PDFs and videos, which other programs read."""

import json
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image
from support import tiny
from support.pictures import data_url, filmed, noise, picture, says
from transformers.video_utils import VideoMetadata

needs_poppler = pytest.mark.skipif(not shutil.which("pdftoppm"), reason="poppler-utils is not installed")
needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="ffmpeg is not installed")


def pdf(*pages):
    """Each page is a stream of drawing operators."""
    font = "<< /Font << /F << /Type /Font /Subtype /Type1 /BaseFont /Helvetica >> >> >>"
    kids = " ".join(f"{3 + 2 * i} 0 R" for i in range(len(pages)))
    objects = ["<< /Type /Catalog /Pages 2 0 R >>", f"<< /Type /Pages /Kids [{kids}] /Count {len(pages)} >>"]
    for page in pages:
        parts = f"/MediaBox [0 0 300 100] /Resources {font} /Contents {len(objects) + 2} 0 R"
        objects += [
            f"<< /Type /Page /Parent 2 0 R {parts} >>",
            f"<< /Length {len(page)} >> stream\n{page}\nendstream",
        ]
    body = "".join(f"{number} 0 obj {text} endobj\n" for number, text in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer << /Root 1 0 R >>\n%%EOF\n".encode()


def written(text):
    return f"BT /F 12 Tf 10 50 Td ({text}) Tj ET"


def file_part(file, kind="application/pdf"):
    return {"type": "file", "file": {"filename": "a", "file_data": data_url(file, kind)}}


@needs_poppler
def test_a_pdf_gives_its_text_and_its_scans(read, qwen):
    file = pdf(written("First <|end|> page"), "", "1 0 0 rg 0 0 150 100 re f", written("Last page"))
    (scan := Image.new("RGB", (1536, 512), "white")).paste("red", (0, 0, 768, 512))
    want = read(qwen.folder, [says("user", "Read: First <|end|> page\n\n", scan, "\n\nLast page\n\nWell?")])
    got = read(qwen.folder, [says("user", "Read: ", file_part(file), "Well?")])
    assert got[0] == want[0] and tiny.row_errors(got[1], want[1]).max() < 1e-2


@needs_poppler
def test_any_model_reads_a_text_layer(weir, tmp_path):
    from support import scripted

    model, path = scripted.say(tmp_path / "blind", "Read it."), tmp_path / "a.pdf"
    flags = ["--prompt", "Well?", "--json", "--think", "off"]
    path.write_bytes(pdf(written("Twelve bytes"), ""))
    counts = [
        json.loads(weir("run", model, *flags, *more).stdout)["prompt_tokens"]
        for more in ([], ["--pdf", path])
    ]
    assert counts[1] == counts[0] + len("Twelve bytes\n\n")
    for file, words in [
        (pdf(written("a"), "0 0 9 9 re f"), "a.pdf, scanned page 2: this model cannot take images"),
        (pdf(""), "blank"),
        (b"%PDF-1.4 and no more", "pdftotext cannot read it"),
        (b"hello", "not a PDF"),
    ]:
        path.write_bytes(file)
        assert words in weir("run", model, *flags[:2], "--pdf", path, status=(1, 2)).stderr


@needs_ffmpeg
@pytest.mark.parametrize(
    ("name", "count", "rate", "container"),
    [("qwen", 19, 5, "mov"), ("minicpm", 13, 5, "mkv"), ("minicpm", 29, 4, "mov")],
)
def test_video_logits(read, request, tmp_path, name, count, rate, container):
    """The sizes need no resizing, which torchvision rounds differently from Pillow."""
    model, size = request.getfixturevalue(name), (48, 40) if name == "qwen" else (32, 32)
    frames = [noise(*size, seed) for seed in range(count)]
    video = {
        "type": "video_url",
        "video_url": {"url": data_url(filmed(tmp_path / f"a.{container}", frames, rate))},
    }
    facts = VideoMetadata(total_num_frames=count, fps=rate, duration=count / rate)
    media = dict(images=frames[:1], videos=[np.stack(frames)], video_metadata=[facts])
    inputs = model.inputs([says("user", "See ", {"type": "video"}, " and ", frames[0])], **media)
    tokens, got = read(model.folder, [says("user", "See ", video, " and ", frames[0])], "--lossless")
    assert tokens == inputs["input_ids"][0].tolist()
    assert tiny.row_errors(got, model.logits(inputs)).max() < 1e-4


@needs_ffmpeg
def test_a_phones_video_comes_upright(read, qwen, tmp_path):
    frames = [picture(96, 64, seed // 3) for seed in range(12)]
    filmed(tmp_path / "a.mp4", frames, 6, "-c:v", "libx264", "-pix_fmt", "yuv420p", "-crf", "5")
    turn = [
        "ffmpeg",
        "-v",
        "error",
        "-i",
        tmp_path / "a.mp4",
        "-c",
        "copy",
        "-metadata:s:v",
        "rotate=90",
        tmp_path / "b.mp4",
    ]
    subprocess.run(turn, check=True)
    upright = filmed(tmp_path / "c.mov", [frame.transpose(Image.ROTATE_90) for frame in frames], 6)
    got, want = (
        read(qwen.folder, [says("user", file_part(file, "video/mp4"))])
        for file in ((tmp_path / "b.mp4").read_bytes(), upright)
    )
    assert got[0] == want[0] and np.median(tiny.row_errors(got[1], want[1])) < 0.05


@needs_ffmpeg
def test_only_whole_videos_are_read(read, qwen, tmp_path):
    whole = filmed(tmp_path / "a.mov", [noise(48, 40)] * 8, 4)
    playlist = f"ffconcat version 1.0\nfile '{tmp_path}/a.mov'\n".encode()
    for file in (playlist, whole[: len(whole) // 2], b"hello"):
        error = read(qwen.folder, [says("user", file_part(file, "video/mp4"))], status=2)
        assert error["message"].startswith("messages[0].content[0]: ffprobe cannot read it")


def test_a_missing_program_names_its_package(read, qwen, tmp_path):
    for kind, package in (("application/pdf", "poppler-utils"), ("video/mp4", "ffmpeg")):
        error = read(
            qwen.folder, [says("user", file_part(pdf(""), kind))], status=(1, 2), env={"PATH": str(tmp_path)}
        )
        assert f"from the package {package}" in error["message"]
