"""/v1/systemone, against the probabilities that transformers gives the labels."""

import numpy as np
import pytest
import transformers
from support import scripted, tiny

QUESTIONS = {
    "urgent": dict(type="noul", instructions="Is it urgent?", criteria={"true": "money is lost"}),
    "team": dict(
        type="choice", instructions="Who takes it?", criteria=dict(billing="invoices", web=None, other=None)
    ),
    "mood": dict(type="score", instructions="How angry?", criteria=["calm", "cross", "livid", "gone"]),
}
ASKED = {
    "urgent": "Is it urgent?\nA. Yes: money is lost\nB. No",
    "team": "Who takes it?\nA. billing: invoices\nB. web\nC. other",
    "mood": "How angry?\nA. calm\nB. cross\nC. livid\nD. gone",
}


@pytest.fixture(scope="module")
def judge(serve, tmp_path_factory):
    model = tiny.make("qwen35")
    folder = tiny.save(model, tmp_path_factory.mktemp("models") / "judge")
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=scripted.byte_tokenizer(), chat_template=scripted.TEMPLATE
    )
    tokenizer.save_pretrained(folder)

    def expected(state, name):
        text = f"{state}\n\nQuestion: {ASKED[name]}\n\nAnswer with one letter."
        turns = [dict(role="user", content=text), dict(role="assistant", content="Answer: **")]
        tokens = tokenizer.apply_chat_template(turns, continue_final_message=True)["input_ids"]
        weights = np.exp(tiny.logits(model, tokens)[-1, ord("A") :][: ASKED[name].count("\n")])
        return weights / weights.sum(), len(tokens)

    with serve(folder, "--lossless") as server:
        yield server, expected


def test_answers(judge):
    server, expected = judge
    reply = server.json(
        "/v1/systemone", dict(model="jev-latest", state={"ticket": "Charged twice"}, questions=QUESTIONS)
    )
    (urgent, team, mood), counts = zip(
        *(expected('{"ticket":"Charged twice"}', name) for name in QUESTIONS), strict=True
    )
    assert reply["model"] == "judge" and reply["usage"] == dict(input_tokens=sum(counts), output_tokens=0)

    def near(value):
        return pytest.approx(value, abs=1e-4)

    assert reply["answers"]["urgent"] == dict(type="noul", noul=near(urgent[0]))
    teams = list(QUESTIONS["team"]["criteria"])
    assert reply["answers"]["team"] == dict(
        type="choice",
        choice=teams[team.argmax()],
        probabilities=near(dict(zip(teams, team, strict=True))),
        confidence=near((team.max() - 1 / 3) * 1.5),
    )
    levels = np.arange(4)
    assert reply["answers"]["mood"] == dict(
        type="score",
        score=near(levels @ mood),
        legend=dict(zip("0123", QUESTIONS["mood"]["criteria"], strict=True)),
        probabilities=near(dict(zip("0123", mood, strict=True))),
        confidence=near(max(1 - abs(levels - mood.argmax()) @ mood, 0)),
    )


@pytest.mark.parametrize(
    "change, named",
    [
        (dict(state=None), "state"),
        (dict(questions={}), "questions"),
        (dict(questions=dict(q=3)), "questions.q"),
        (dict(questions=dict(q=dict(type="rank", instructions="?"))), "questions.q.type"),
        (dict(questions=dict(q=dict(type="noul"))), "questions.q.instructions"),
        (dict(questions=dict(q=dict(type="choice", instructions="?", criteria=["a", "b"]))), "q.criteria"),
        (dict(questions=dict(q=dict(type="score", instructions="?", criteria=["one"]))), "q.criteria"),
        (dict(images=["AAAA"] * 9), "images"),
        (dict(samples=33), "samples"),
    ],
)
def test_bad_requests(judge, change, named):
    assert named in judge[0].refusal("/v1/systemone", dict(state="x", questions=QUESTIONS) | change)
