"""The sampler's distribution against transformers' logits processors."""

import random
import subprocess

import numpy as np
import pytest
import torch
import transformers as hf


def expected(logits, temperature, top_k, top_p, min_p, repeat, presence, frequency, bias, banned):
    seen = torch.tensor([[0, 1, 2]])
    scores = hf.SequenceBiasLogitsProcessor([[[2], bias], [[3], bias]])(seen, torch.tensor(logits)[None])
    if banned:
        scores = hf.SuppressTokensLogitsProcessor(range(0, len(logits), banned))(seen, scores)
    scores = hf.RepetitionPenaltyLogitsProcessor(repeat)(seen, scores)
    scores[0, 1:3] -= presence + frequency * torch.tensor([1, 2])
    if temperature == 0:
        return np.eye(len(logits))[scores.argmax()]
    stages = [hf.TemperatureLogitsWarper(temperature), hf.TopKLogitsWarper(top_k or len(logits))]
    stages += [hf.TopPLogitsWarper(top_p), hf.MinPLogitsWarper(min_p)]
    return hf.LogitsProcessorList(stages)(seen, scores).softmax(-1)[0].double().numpy()


@pytest.mark.usefixtures("unsanitized")
def test_distribution(build):
    rng, settled = random.Random(3), 0
    for case in range(60):
        logits = np.random.default_rng(case).normal(0, 1.5, 40 if case % 3 else 700).astype(np.float32)
        logits[:3] += 2.5  # So that the penalties matter.
        choices = [
            [0, 0.5, 1.0, 2.0],
            [0, 3, 10, 99],
            [1.0, 0.9, 0.5, 0.0],
            [0.0, 0.0, 0.2],
            [1.0, 1.5, 0.8],
            [0, 1.5, -1],
            [0, 0.7],
            [0.0, 0.0, -1.0, 2.0],
            [0, 0, 2, 5],
        ]
        parameters = [rng.choice(values) for values in choices]
        done = subprocess.run(
            [build / "tests/sampler_tool", *map(str, parameters)],
            input=logits.tobytes(),
            capture_output=True,
            check=True,
        )
        *counts, quick = map(int, done.stdout.split())
        settled += quick > 0
        want = expected(logits, *parameters) * sum(counts)
        assert all(np.abs(counts - want) <= 5 * np.sqrt(want) + 2 * (want > 0)), parameters
    assert 5 < settled < 55


def test_equal_logits_at_the_edge_of_the_nucleus_go_by_id(build):
    logits = np.full(800, -30, np.float32)
    logits[4::40] = 1
    command = [build / "tests/sampler_tool", *["1", "0", "0.52", "0", "1", "0", "0", "0", "0"]]
    done = subprocess.run(command, input=logits.tobytes(), capture_output=True, check=True)
    counts = np.array(done.stdout.split()[:-1], int)
    assert counts.nonzero()[0].tolist() == list(range(4, 440, 40)) and counts[counts > 0].min() > 3300
