"""Files in messages, with a tiny random model that can see."""

import pytest
from server.page.browser import last_body, say
from support import pictures, sighted, sounds

PNG = pictures.saved(pictures.picture(64, 48))
# A drop or a paste, as the browser delivers it.
DELIVER = """(kind, bytes, name, type) => {
    const data = new DataTransfer();
    data.items.add(new File([new Uint8Array(bytes)], name, { type }));
    const how = { bubbles: true, cancelable: true, dataTransfer: data, clipboardData: data };
    const event = kind === "drop" ? new DragEvent(kind, how) : new ClipboardEvent(kind, how);
    document.querySelector(".composer textarea").dispatchEvent(event);
}"""
DONE = "[title=Regenerate]"


@pytest.fixture(scope="module")
def server(browser, serve, agent_model, tmp_path_factory):
    model = sighted.Sighted(tmp_path_factory.mktemp("models") / "sighted").folder
    hearing = sighted.Sighted(model.parent / "hearing", sighted.gemma).folder
    with serve(model, agent_model, hearing, "--default-max-tokens", 4, "--temperature", 0) as running:
        yield running


def test_images_are_picked_dropped_pasted_and_kept(page, server, tmp_path):
    (tmp_path / "a.png").write_bytes(PNG)
    page.open(server.url).find("[title='Attach a file']")
    page.upload(".composer [type=file]", tmp_path / "a.png")
    page.find("[title='Remove a.png']")
    for kind in ("drop", "paste"):
        page.run(DELIVER, kind, list(PNG), f"{kind}.png", "image/png")
        page.find(f"[title='Remove {kind}.png']")
    page.click("[title='Remove drop.png']")
    say(page, "What is this?")
    page.find(DONE)
    image = {"type": "image_url", "image_url": {"url": pictures.data_url(PNG)}}
    assert last_body(page)["messages"][0]["content"] == [
        image,
        image,
        {"type": "text", "text": "What is this?"},
    ]
    assert not page.texts(".failure, .composer img")
    widths = "() => [...document.querySelectorAll('.user img')].map((e) => e.naturalWidth).join() === '64,64'"
    page.reload().until(widths)


def test_a_broken_file_is_refused_and_can_be_edited_out(page, server):
    page.open(server.url).find("[title='Attach a file']")
    for name, kind in [("cut.png", "image/png"), ("cut.mp4", "video/mp4"), ("cut.pdf", "application/pdf")]:
        page.run(DELIVER, "drop", list(PNG[:60]), name, kind)
        page.find(f"[title='Remove {name}']")
    say(page, "And this?")
    page.find(".failure", "messages[0].content[")
    assert [part["type"] for part in last_body(page)["messages"][0]["content"]] == [
        "image_url",
        "video_url",
        "file",
        "text",
    ]
    page.click("[title=Edit]")
    for _ in range(3):
        page.click(".attachment button")
    page.click(".editor button", "Send")
    page.find("footer", "tokens")
    assert last_body(page)["messages"][0]["content"] == "And this?"


def test_only_what_the_model_takes_is_attached(page, server):
    page.open(server.url).find("[title='Attach a file']")
    page.run(DELIVER, "drop", [0], "a.wav", "audio/wav")
    page.find(".notice", "a.wav was not attached")
    page.choose(".picker select", "agent")
    page.gone("[title='Attach a file']")
    page.run(DELIVER, "paste", list(PNG), "b.png", "image/png")
    page.find(".notice", "takes only text.")
    assert not page.texts(".attachment")


def test_a_model_that_hears_takes_a_recording(page, server):
    file = sounds.wav(sounds.warble(0.3))
    page.open(server.url).find("[title='Attach a file']")
    page.choose(".picker select", "hearing")
    page.until("() => document.querySelector('.composer [type=file]')?.accept.includes('audio/wav')")
    page.run(DELIVER, "drop", list(file), "a.wav", "audio/wav")
    page.find("[title='Remove a.wav']")
    say(page, "What is said?")
    page.find(DONE)
    sound = {"type": "audio_url", "audio_url": {"url": pictures.data_url(file, "audio/wav")}}
    assert last_body(page)["messages"][0]["content"][0] == sound
    assert not page.texts(".failure")
