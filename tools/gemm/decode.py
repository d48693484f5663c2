"""Times a decode step and an eager call, with `gpuprobe.torch` and with PyTorch alone. goals.py runs it."""

import copy
import functools
import itertools
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from pathlib import Path
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.nn import functional

from gpuprobe.harness.device.bundle import capture_bundle
from gpuprobe.harness.errors import Unsupported
from gpuprobe.harness.records import WRONG_OUTPUT, Case, Description, Figure, Metric, Params
from gpuprobe.torch import linear, swap_linears
from tools.gemm.decoders import BARE_STEP, CALLED_MODEL, CALLED_TOKENS, CALLS, MODELS, STEP, Sizes, drawn
from tools.gemm.table import store_each

LAYERS, CACHED_TOKENS, HEAD = 4, 256, 128  # four layers of the smallest model are ten times an H200's L2
_TURNS, _REPLAYS, _HOST_CALLS = 9, 3, 200  # fewer calls than the driver queues, so the host never waits
_MOST_DIFFERENCE = 0.03  # of the layers' effect, between two sets of bf16 roundings
Call = Callable[[], Tensor]
DESCRIPTION = Description(
    "How much faster does gpuprobe.torch make a decode step, and what does an eager call cost the host?",
    axes=("model", "tokens", "timed"),
    metrics=(
        Metric("pytorch_micros", "us", "lower"),
        Metric("micros", "us", "lower"),
        Metric("vs_pytorch", "x", "higher"),
    ),
)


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


def steps(sizes: Sizes, counts: Sequence[int], device: str) -> Iterator[tuple[str, Tensor, list[Call]]]:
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
        for timed, own in ((STEP, caches), (BARE_STEP, None)):
            yield timed, x, [functools.partial(step, one, x, own) for one in (theirs, ours)]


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


def in_turns(seconds: Callable[[Call], float], calls: Sequence[Call]) -> dict[str, Figure]:
    """From the medians of PyTorch's call and of ours. Each goes first in every other turn."""
    turns = [[seconds(call) for call in calls[::order]][::order] for order in (1, -1) * _TURNS]
    theirs, ours = map(statistics.median, zip(*turns, strict=True))
    return {"pytorch_micros": Figure(1e6 * theirs), "micros": Figure(1e6 * ours), "vs_pytorch": Figure(theirs / ours)}


def step_cases(seed: int, device: str) -> Iterator[Case]:
    torch.manual_seed(seed)
    for model, counts in drawn(seed).items():
        for timed, x, calls in steps(MODELS[model], counts, device):
            replays, (theirs, ours) = zip(*map(captured, calls), strict=True)
            case = Case({"model": model, "tokens": len(x), "timed": timed}, figures=in_turns(gpu_seconds, replays))
            is_right = (ours - theirs).float().norm() <= _MOST_DIFFERENCE * (theirs - x).float().norm()
            yield (
                case if is_right else Case(case.params, "failed", f"{WRONG_OUTPUT}: our step's result is not PyTorch's")
            )


def call_cases(device: str) -> Iterator[Case]:
    layer = new_layer(MODELS[CALLED_MODEL], device)
    for count in CALLED_TOKENS:
        x = layer.o.weight[:count].clone()[None]
        for timed, one in zip(CALLS, (layer.q, layer.o), strict=True):
            calls = [functools.partial(call, x, one.weight, one.bias) for call in (functional.linear, linear)]
            with only_ours():
                calls[1]()
            params: Params = {"model": CALLED_MODEL, "tokens": count, "timed": timed}
            yield Case(params, figures=in_turns(host_seconds, calls), verified=False)


if __name__ == "__main__":
    seed, label, db = sys.argv[1:]
    measured = itertools.chain(step_cases(int(seed), "cuda"), call_cases("cuda"))
    store_each(measured, "decode", DESCRIPTION, capture_bundle(0), label, Path(db))
