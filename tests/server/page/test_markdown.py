"""The page's Markdown, against markdown-it's."""

import random
import re
from contextlib import closing
from html.parser import HTMLParser

import pytest
from markdown_it import MarkdownIt
from server.page.browser import Page

ORACLE = MarkdownIt("commonmark", {"html": False, "breaks": True}).enable(["table", "strikethrough"])
# Each text arrives in pieces, as a reply does.
RENDER = """async (texts) => {
    const { Markdown } = await import("./page/markdown/render.js");
    return texts.map((text) => {
        const view = new Markdown();
        for (let end = 0; end < text.length; end += 37) view.show(text.slice(0, end));
        view.show(text);
        for (const header of view.element.querySelectorAll("header")) header.remove();
        return view.element.innerHTML;
    });
}"""
WORDS = "one|two|snake_case_name|2*3|a<b|&amp;|<b>|\\*|(x)|é|日本|end.|!|`a*]*`|`` ` ``|[no]|~".split("|")  # noqa: SIM905


class Outline(HTMLParser):
    """Tags and text, without the page's wrappers and colours, or white space that does not show."""

    def __init__(self, html):
        super().__init__()
        self.parts = []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        kept = (
            value.removeprefix("text-align:") for name, value in attrs if name in ("href", "start", "style")
        )
        aligned = (value for name, value in attrs if name == "class" and tag in ("td", "th"))
        if tag not in ("div", "span"):
            self.parts.append(f"‹{tag}{''.join([*kept, *aligned])}›")

    def handle_endtag(self, tag):
        if tag not in ("div", "span", "br", "hr"):
            self.parts.append(f"‹/{tag}›")

    def handle_data(self, data):
        self.parts.append(data)

    def __str__(self):
        return re.sub(r"(?<=›)\n+|\n+(?=‹)", "", "".join(self.parts))


def phrase(rng, depth=0):
    def word():
        if depth > 1 or rng.random() < 0.7:
            return rng.choice(WORDS)
        mark = rng.choice(["*", "**", "***", "_", "__"] + ["~~", "link"] * (not depth))
        if mark == "link":
            return f"[{phrase(rng, 1)}](mailto:a_(b))"
        return mark + phrase(rng, depth + 1) + mark * (rng.random() < 0.9)

    return " ".join(word() for _ in range(rng.randint(1, 4)))


def indent(text, first, rest):
    return first + text.replace("\n", "\n" + rest)


def block(rng, depth):
    kind = rng.choice(
        ["text", "text", "heading", "code", "rule", "table"] + ["list", "list", "quote"] * (depth < 2)
    )
    if kind == "heading":
        return rng.choice([f"{'#' * rng.randint(1, 6)} {phrase(rng)}", f"Title {phrase(rng)}\n==="])
    if kind == "code":
        fence = rng.choice(["```", "~~~", "````"])
        return f"{fence}{rng.choice(['', 'python'])}\nif a < 1: # *b*\n\n  - 'c'\n{fence}"
    if kind == "table":
        rows = [" | ".join(phrase(rng) for _ in range(rng.randint(1, 4))) for _ in range(rng.randint(0, 2))]
        return "\n".join(f"| {row} |" for row in ["a | b \\| c | d", ":-- | :-: | --:", *rows]) + "\n"
    if kind == "quote":
        return indent(document(rng, depth + 1), "> ", "> ") + "\n"
    if kind == "list":
        mark = rng.choice(["- ", "* ", "1. ", "9) ", "1.  "])
        items = [
            f"Item {phrase(rng)}\n{document(rng, depth + 1) * (rng.random() < 0.4)}".strip() for _ in range(2)
        ]
        items = [indent(item, mark, " " * len(mark)) for item in items] + [f"{mark}Lazy\nline"] * rng.randint(
            0, 1
        )
        return rng.choice(["\n", "\n\n"]).join(items) + "\n"
    return "***" if kind == "rule" else "\n".join(f"Line {phrase(rng)}" for _ in range(rng.randint(1, 2)))


def document(rng, depth=0):
    return rng.choice(["\n", "\n\n", "\n\n"]).join(block(rng, depth) for _ in range(rng.randint(1, 3)))


@pytest.fixture(scope="module")
def tab(browser, agent):
    with closing(Page(browser)) as page:
        yield page.open(agent.url)


def test_random_documents(tab):
    texts = [document(random.Random(seed)) + "\n" for seed in range(400)]
    for text, html in zip(texts, tab.run(RENDER, texts), strict=True):
        assert str(Outline(html)) == str(Outline(ORACLE.render(text))), text


def test_tex_and_bare_links_keep_their_characters(tab):
    text = r"So \(a_1 * b_2 * c\) and $$x_i^* y_i^*$$, see https://example.invalid/a_b_(c)."
    address = "https://example.invalid/a_b_(c)"
    assert (
        str(Outline(*tab.run(RENDER, [text])))
        == f"‹p›{text.replace(address, f'‹a{address}›{address}‹/a›')}‹/p›"
    )


@pytest.mark.parametrize(
    "unit", ["[", "[a](", "*a ", "**a*", "> ", "- ", "- \n", " ", "` ``", "|-\n", "\\(", "<a:", "#"]
)
def test_long_runs_of_one_mark_neither_hang_nor_overflow(tab, unit):
    show = """async (text) => {
        const view = new (await import("./page/markdown/render.js")).Markdown();
        view.show(text);
        return view.element.textContent.endsWith("end");
    }"""
    assert tab.run(show, unit * (40000 // len(unit)) + "\n\nend")
