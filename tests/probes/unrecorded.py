"""Cases that are no default until their probe is recorded again, as the keywords of each `PROBE.cases`."""

from gpuprobe.harness.running.catalog import load_probe
from gpuprobe.harness.spec import grid

# These have never run on a card.
UNTRIED = {
    "gemm": [
        {"epilogue": ("bias", "bias-gelu", "bias-gelu-tanh", "bias-silu")},
        {"dtype": "e4m3", "scales": "block"},
        {"mode": "sustained"},
    ],
}
UNRECORDED = UNTRIED | {
    "half2-throughput": [{"op": "fma-constant", "variant": ("f32", "f16x2"), "chains": 1}],
    "coalescing": [
        {"layout": ("structs", "arrays"), "hint": "default", "stride": (4, 16)},
        {"layout": "structs", "hint": "default", "bytes": 16, "stride": 4},
    ],
    "sync-cost": [{"sync": ("cluster-shared", "cluster-anywhere"), "blocks": 2}],
    "energy": [{"load": "dram-read"}],
    "cache-hint-contended": [{"neighbour": "short-stream", "when": "next-kernel", "load": ("default", "cs")}],
    "store-hint": [{"regime": ("scratch", "scratch-lu-read", "scratch-lu-stream")}],
    "smem-carveout": [{"setting": "granted", "percent": (1, 4, 8, 15, 29, 45, 59, 73, 87)}],
    "dsmem": [{"access": "largest"}],
}


def unrecorded(name):
    return [case for values in UNRECORDED.get(name, ()) for case in grid(load_probe(name).axes, **values)]
