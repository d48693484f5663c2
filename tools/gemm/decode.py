"""Prints the goals of `gpuprobe.torch` as rows of a table: `python -m tools.gemm.decode SEED`. Never run on a card."""

import copy
import functools
import random
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import NamedTuple
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.nn import functional

from gpuprobe.harness.errors import Unsupported, WrongOutput
from gpuprobe.torch import linear, swap_linears

LAYERS, CACHED_TOKENS, HEAD = 4, 256, 128  # four layers of the smallest model are ten times an H200's L2
_TURNS, _REPLAYS, _HOST_CALLS = 9, 3, 200  # fewer calls than the driver queues, so the host never waits
_MOST_DIFFERENCE = 0.03  # of the layers' effect, between two sets of bf16 roundings
Call = Callable[[], Tensor]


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


def only_ours() -> AbstractContextManager[object]:
    refusal = Unsupported("a layer went to F.linear, so there is nothing of ours to time")
    return patch.object(functional, "linear", side_effect=refusal)


def new_layer(sizes: Sizes, device: str) -> nn.ModuleDict:
    new = functools.partial(nn.Linear, device=device, dtype=torch.bfloat16)
    heads = {"q": sizes.heads, "k": sizes.key_heads, "v": sizes.key_heads}
    layer = {name: new(sizes.hidden, count * HEAD, sizes.has_bias) for name, count in heads.items()}
    layer |= {name: new(sizes.hidden, sizes.inner, False) for name in ("gate", "up")}
    layer |= {"o": new(sizes.heads * HEAD, sizes.hidden, False), "down": new(sizes.inner, sizes.hidden, False)}
    layer |= {name: nn.RMSNorm(sizes.hidden, 1e-5, device=device, dtype=torch.bfloat16) for name in ("first", "second")}
    return nn.ModuleDict(layer).requires_grad_(False)


def step(layers: nn.ModuleList, x: Tensor, caches: Tensor | None) -> Tensor:
    """A token of each sequence. With no `caches` the queries stand for the attention's result."""
    for index, layer in enumerate(layers):
        normed = layer.first(x)
        q, k, v = (layer[name](normed) for name in "qkv")
        x = x + layer.o(q if caches is None else _attended(q, k, v, *caches[index]))
        normed = layer.second(x)
        x = x + layer.down(functional.silu(layer.gate(normed)) * layer.up(normed))
    return x


def _attended(q: Tensor, k: Tensor, v: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """The queries that share a head of keys pass for one sequence, so the cache is read once."""
    q, k, v = (one.view(*keys.shape[:2], -1, HEAD) for one in (q, k, v))
    q, k = (0.8 * one + 0.6 * torch.cat((-one[..., HEAD // 2 :], one[..., : HEAD // 2]), -1) for one in (q, k))  # RoPE
    keys[:, :, -1:], values[:, :, -1:] = k, v
    return functional.scaled_dot_product_attention(q, keys, values).flatten(1)


def steps(sizes: Sizes, counts: Sequence[int], device: str) -> Iterator[tuple[int, bool, Tensor, list[Call]]]:
    """For each count, with attention and without: the input, then PyTorch's step and ours on the same weights."""
    theirs = nn.ModuleList(new_layer(sizes, device) for _ in range(LAYERS))
    ours = copy.deepcopy(theirs, {id(one): one for one in theirs.parameters()})
    swap_linears(ours)
    # As small as what a layer adds, or rounding the sum would hide an error in that.
    inputs = [0.05 * torch.randn(count, sizes.hidden, device=device, dtype=torch.bfloat16) for count in counts]
    with only_ours(), ThreadPoolExecutor() as compilers:
        list(compilers.map(lambda x: step(ours, x, None), inputs))
    for x in inputs:
        caches = x.new_empty(LAYERS, 2, len(x), sizes.key_heads, CACHED_TOKENS, HEAD).normal_()
        for own in (caches, None):
            yield len(x), own is not None, x, [functools.partial(step, one, x, own) for one in (theirs, ours)]


def captured(call: Call) -> tuple[Callable[[], None], Tensor]:
    """What replays it, and where the result then lies."""
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):  # not `torch.cuda.graph`, which collects garbage and empties the cache each time
        call()
        stream.synchronize()
        graph.capture_begin()
        out = call()
        graph.capture_end()
    return graph.replay, out


def gpu_seconds(replay: Callable[[], object]) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    replay()  # keeps the card busy while the rest is queued
    start.record()
    for _ in range(_REPLAYS):
        replay()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1e3 / _REPLAYS


def host_seconds(call: Callable[[], object]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(_HOST_CALLS):
        call()
    return (time.perf_counter() - start) / _HOST_CALLS


def in_turns(name: str, seconds: Callable[[Call], float], calls: Sequence[Call]) -> float:
    """PyTorch's median time over ours. Each goes first in every other turn."""
    turns = [[seconds(call) for call in calls[::order]][::order] for order in (1, -1) * _TURNS]
    theirs, ours = map(statistics.median, zip(*turns, strict=True))
    print(f"{name}: PyTorch {theirs * 1e6:.1f} us, ours {ours * 1e6:.1f} us", file=sys.stderr)
    return float(theirs / ours)


def row(title: str, ratios: Mapping[str, float], mean_goal: float = 0, worst_goal: float = 0) -> str:
    mean, worst = statistics.geometric_mean(ratios.values()), min(ratios, key=ratios.__getitem__)
    goal = "; ".join(filter(None, [f"{mean_goal:.2f}" * bool(mean_goal), f"worst {worst_goal:.3g}" * bool(worst_goal)]))
    verdict = "met" if mean >= mean_goal and ratios[worst] >= worst_goal else "missed"
    cells = [title, f"{len(ratios)} of {len(ratios)}", f"{mean:.3f}", f"{ratios[worst]:.3f}", worst, goal]
    return f"| {' | '.join([*cells, verdict * bool(goal)])} |"


def rows(seed: int, device: str = "cuda") -> Iterator[str]:
    torch.manual_seed(seed)
    decoding: dict[bool, dict[str, float]] = {True: {}, False: {}}
    for model, counts in drawn(seed).items():
        for count, attends, x, calls in steps(MODELS[model], counts, device):
            name, (replays, (theirs, ours)) = f"{model} x {count}", zip(*map(captured, calls), strict=True)
            decoding[attends][name] = in_turns(name + " without attention" * (not attends), gpu_seconds, replays)
            if not (ours - theirs).float().norm() <= _MOST_DIFFERENCE * (theirs - x).float().norm():
                raise WrongOutput(f"{name}: our step's result is not PyTorch's")
    yield row("A decode step under a CUDA graph, over PyTorch's own", decoding[True], 1.10, 1.0)
    yield row("The same, without attention", decoding[False])

    host, layer = {}, new_layer(MODELS["Qwen2.5-7B"], device)
    for count in (1, 128):
        x = layer.o.weight[:count].clone()[None]
        for name, one in (("with a bias", layer.q), ("with no bias", layer.o)):
            calls = [functools.partial(call, x, one.weight, one.bias) for call in (functional.linear, linear)]
            with only_ours():
                calls[1]()
            host[f"{count} {name}"] = in_turns(f"The host, {count} {name}", host_seconds, calls)
    yield row("The host's time for an eager call, F.linear's over ours", host, worst_goal=1 / 1.5)


if __name__ == "__main__":
    for line in rows(int(sys.argv[1])):
        print(line, flush=True)
