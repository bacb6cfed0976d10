"""Drives grammar_tool over a vocabulary that is drawn at random in the shape of a real one."""

import json
import random
import string
import subprocess

from text.tokenizer.samples import write_folder

INVALID_ARGUMENT, UNSUPPORTED = 1, 8
END, CONTROL, ADDED = "<|end|>", "<tool_call>", "</tool_call>"
CONTROLS = [END.encode(), CONTROL.encode()]
LETTERS = "eeeeettttaaaaoooiiinnnssshhrrrddllcumwfgypbvkjxqz"
SCRIPTS = [(0x430, 0x44F, 9), (0x627, 0x64A, 6), (0xE01, 0xE2E, 6), (0xAC00, 0xAFFF, 2), (0x3041, 0x3093, 4)]
# Tokens that cross from one piece of JSON into the next, and the white space that . and \s single out.
JOINTS = '{"|":|":"|","|",|"}|"]|":{"|":["|"},|"}}|},|}}|],|}]|[{"|": "|", "| "| {| [|",\n|,\n|{\n'
ODDITIES = 'true|false|null|\\n|\\"|\\\\|\\u00|.0|00|\n</|</|>\n|a\u2028|\u3000| \xa0|\0a'
RUNS = [start + mark * n for start, mark in ["  ", "\t\t", "\n ", "--", "=="] for n in range(1, 41)]
FIXED = JOINTS.split("|") + ODDITIES.split("|") + RUNS


def random_piece(rng):
    """45% Latin words, 10% words after a mark, 4% marks, 40% other scripts and 1% cut characters."""
    word = "".join(rng.choices(LETTERS, k=min(2 + int(rng.gammavariate(3, 1.4)), 40)))
    kind = rng.random()
    if kind < 0.45:
        word = rng.choice([word, word, word.capitalize(), word.upper(), word[:-1] + "é" + word[-1]])
        return (rng.choice([" ", " ", ""]) + word).encode()
    if kind < 0.55:
        return (rng.choice("......______(((--//,\t\t\"'=<>\\[:$@") + word).encode()
    if kind < 0.59:
        marks = "".join(rng.choices(string.punctuation + '""\'()){};', k=rng.randint(2, 4)))
        return (rng.choice([" ", "", ""]) + marks + rng.choice(["", "", "\n", "\n\n"])).encode()
    first, last, longest = rng.choice(SCRIPTS + [(0x4E00, 0x6000, 3)] * 5 + [(0x1F600, 0x1F64F, 1)])
    text = "".join(chr(rng.randint(first, last)) for _ in range(rng.randint(1, longest))).encode()
    return rng.choice([b" ", b""]) + text if kind < 0.99 else rng.choice([text[:-1], text[1:]])


def make_pieces(count):
    rng = random.Random(count)
    pieces = dict.fromkeys([bytes([b]) for b in range(256)] + [text.encode() for text in FIXED])
    while len(pieces) < count:
        pieces[random_piece(rng)] = None
    return list(pieces)


def write_vocabulary(folder, pieces):
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [b for b in range(256) if b not in printable]
    spelling = {b: 256 + i for i, b in enumerate(others)}
    level = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True}
    vocab = {piece.decode("latin-1").translate(spelling): id for id, piece in enumerate(pieces)}
    added = [
        {"id": len(pieces) + i, "content": text, "special": text != ADDED, "normalized": False}
        for i, text in enumerate([END, CONTROL, ADDED])
    ]
    model = {"type": "BPE", "vocab": vocab, "merges": []}
    tokenizer = {"added_tokens": added, "pre_tokenizer": level, "decoder": level, "model": model}
    return write_folder(folder, tokenizer, tokenizer_config={"eos_token": END})


class Refused(Exception):
    def __init__(self, code, message):
        super().__init__(message)
        self.code = code


class Driver:
    """`pieces` are the bytes of the tokens, which only the methods that take or give text need."""

    def __init__(self, build, folder, pieces=()):
        self.pieces = pieces
        self.ids = {piece: id for id, piece in enumerate(pieces) if piece not in CONTROLS}
        self.control = len(pieces) - 2
        self.rng = random.Random(0)
        command = [build / "tests/grammar_tool", folder]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.trie_seconds = json.loads(self.process.stdout.readline())["trie_seconds"]

    @classmethod
    def drawn(cls, build, folder, size):
        plain = make_pieces(size - 3)
        return cls(build, write_vocabulary(folder, plain), [*plain, *CONTROLS, ADDED.encode()])

    def close(self):
        self.process.communicate()
        assert self.process.returncode == 0

    def ask(self, grammar, **request):
        print(json.dumps({"grammar": grammar, **request}), file=self.process.stdin, flush=True)
        line = self.process.stdout.readline()
        assert line.endswith("\n"), f"grammar_tool stopped on {grammar}"
        answer = json.loads(line)
        if "results" not in answer:
            raise Refused(answer["error"], answer["message"])
        return answer

    def tokenise(self, text, longest=False):
        data, at, tokens = text.encode() if isinstance(text, str) else text, 0, []
        while at < len(data):
            fits = [self.ids[data[at:end]] for end in range(at + 1, at + 42) if data[at:end] in self.ids]
            tokens.append(fits[-1] if longest else self.rng.choice(fits))
            at += len(self.pieces[tokens[-1]])
        return tokens

    def accepts(self, grammar, texts):
        """Whether each text, cut into tokens at random, is accepted."""
        return self.ask(grammar, replays=[self.tokenise(text) for text in texts])["results"]

    def walks(self, grammar, count):
        """The random walks that finished. Decoding them checks that they are UTF-8."""
        walks = self.ask(grammar, walks=count)["results"]
        return [b"".join(self.pieces[id] for id in walk).decode() for walk in walks if walk is not None]

    def check(self, grammar, good, bad):
        texts = [*good, *bad]
        wrong = [
            text for text, ok in zip(texts, self.accepts(grammar, texts), strict=True) if ok != (text in good)
        ]
        assert not wrong, grammar
