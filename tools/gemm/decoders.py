"""The cases by which `gpuprobe.torch` is judged, drawn from the sizes in public models' configs."""

import random
from typing import NamedTuple

from gpuprobe.harness.records import Params

STEP, BARE_STEP, CALLS = "step", "step without attention", ("call with a bias", "call with no bias")
CALLED_MODEL, CALLED_TOKENS = "Qwen2.5-7B", (1, 128)


class Sizes(NamedTuple):
    hidden: int
    inner: int
    heads: int
    key_heads: int
    has_bias: bool = False  # of the queries, keys and values


MODELS = {
    "Llama-2-13B": Sizes(5120, 13824, 40, 40),
    "Llama-3.1-8B": Sizes(4096, 14336, 32, 8),
    "Llama-3.1-70B": Sizes(8192, 28672, 64, 8),
    "Llama-3.2-3B": Sizes(3072, 8192, 24, 8),
    "Mistral-Nemo-12B": Sizes(5120, 14336, 32, 8),
    "Qwen2.5-3B": Sizes(2048, 11008, 16, 2, True),
    "Qwen2.5-7B": Sizes(3584, 18944, 28, 4, True),
    "Qwen2.5-32B": Sizes(5120, 27648, 40, 8, True),
}


def drawn(seed: int) -> dict[str, list[int]]:
    """Four models, each with both ends of the range of tokens and four counts between them."""
    rng, spans = random.Random(seed), ((2, 8), (9, 32), (33, 64), (65, 127))
    return {name: [1, *(rng.randint(*span) for span in spans), 128] for name in rng.sample(list(MODELS), 4)}


def cases(seed: int, *timed: str) -> list[Params]:
    counts = {CALLED_MODEL: list(CALLED_TOKENS)} if timed == CALLS else drawn(seed)
    return [
        {"model": model, "tokens": count, "timed": one} for model in counts for count in counts[model] for one in timed
    ]
