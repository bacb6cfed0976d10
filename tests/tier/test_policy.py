"""The expert policy against LRU, on seeded routing."""

import numpy as np
import pytest
from tier.replay import Call, lru_misses, policy_misses

BANKS, EXPERTS, PICKS = 8, 64, 4


def favourites(rng):
    return 1.5 * rng.normal(size=(BANKS, EXPERTS))


def tokens(rng, bias, count, dwelling=0.0):
    """Routing that follows `bias`, and with `dwelling` near 1 also follows the tokens just before."""
    calls, drift = [], rng.normal(size=bias.shape)
    for _ in range(count):
        drift = dwelling * drift + (1 - dwelling**2) ** 0.5 * rng.normal(size=bias.shape)
        scores = bias + 1.5 * drift + 0.5 * rng.normal(size=bias.shape)
        calls += [Call(bank, 1, list(np.argsort(-scores[bank])[:PICKS])) for bank in range(BANKS)]
    return calls


@pytest.fixture
def misses(build):
    return lambda calls, frames: policy_misses(build / "tests/replay_tool", calls, BANKS, EXPERTS, frames)


# With room for just the last token's picks, and routing that mostly repeats them, LRU is about 1% better.
LRU_AT_ITS_BEST = pytest.param(0.9, (BANKS * PICKS,), marks=pytest.mark.xfail(strict=True))
SIZES = (16, 48, 64, 96, 128, 192, 256, 512)


@pytest.mark.parametrize(
    "dwelling, sizes", [(0.0, (32, *SIZES)), (0.6, (32, *SIZES)), (0.9, SIZES), LRU_AT_ITS_BEST]
)
def test_misses_less_than_lru(misses, dwelling, sizes):
    rng = np.random.default_rng(1)
    calls = tokens(rng, favourites(rng), 300, dwelling)
    ratios = [sum(misses(calls, frames)) / sum(lru_misses(calls, frames)) for frames in sizes]
    assert max(ratios) <= 1, ratios
    assert min(ratios) < 0.95


def test_no_cliff_below_one_tokens_experts(misses):
    rng = np.random.default_rng(2)
    calls = tokens(rng, favourites(rng), 200)
    frames, reads = BANKS * PICKS // 2, len(calls) * PICKS
    assert sum(lru_misses(calls, frames)) == reads
    assert sum(misses(calls, frames)) < 0.8 * reads


@pytest.mark.parametrize("frames", [48, 128])
def test_recovers_when_the_favourites_change(misses, frames):
    rng = np.random.default_rng(3)
    before = favourites(rng)
    after = np.roll(before, EXPERTS // 2, axis=1)
    later = tokens(rng, after, 300)
    changed = misses(tokens(rng, before, 600) + later, frames)[600 * BANKS :]
    settled = misses(tokens(rng, after, 600) + later, frames)[600 * BANKS :]
    assert sum(changed[: 5 * BANKS]) > 1.5 * sum(settled[: 5 * BANKS])
    assert sum(changed[200 * BANKS :]) < 1.05 * sum(settled[200 * BANKS :])


def test_a_long_prompt_keeps_the_hot_set(misses):
    rng = np.random.default_rng(4)
    bias = favourites(rng)
    start, rest = tokens(rng, bias, 200), tokens(rng, bias, 10)
    prompt = [Call(bank, 512, list(rng.integers(0, EXPERTS, 512 * PICKS))) for bank in range(BANKS)] * 8
    undisturbed, disturbed = (sum(misses(start + p + rest, 128)[-len(rest) :]) for p in ([], prompt))
    assert disturbed <= 1.1 * undisturbed
    assert sum(lru_misses(start + prompt + rest, 128)[-len(rest) :]) > 2 * undisturbed
