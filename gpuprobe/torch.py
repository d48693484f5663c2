"""The Hopper GEMM as a PyTorch op, for inference in bf16 and fp16.

This is the one module that imports PyTorch, which must be 2.8 or later.
"""

import threading
from typing import Literal

import torch
from torch import Tensor, is_autocast_enabled, is_grad_enabled
from torch._C import _are_functorch_transforms_active, _is_tracing, _len_torch_dispatch_stack, _len_torch_function_stack
from torch.autograd import forward_ad
from torch.compiler import is_compiling
from torch.nn import functional

from gpuprobe._linear_launch import ALIGNMENT, BIAS_ALIGNMENT, LinearLaunch, Rows, prepared
from gpuprobe.probes.gemm._matrices import Dtype, Epilogue, Problem

__all__ = ["Linear", "linear", "swap_linears"]

_Activation = Literal["gelu", "gelu_tanh", "silu"] | None
# A layer with no bias takes the same kernel as one that has.
_EPILOGUES: dict[_Activation, Epilogue] = {
    None: "bias",
    "gelu": "bias-gelu",
    "gelu_tanh": "bias-gelu-tanh",
    "silu": "bias-silu",
}
_DTYPES: dict[torch.dtype, Dtype] = {torch.bfloat16: "bf16", torch.float16: "f16"}
_PLAIN_TYPES = (Tensor, torch.nn.Parameter, type(None))
_MOST_LAUNCHES = 4096


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, activation: _Activation = None) -> Tensor:
    """`F.linear` and then the activation ("gelu", "gelu_tanh" or "silu"), in one kernel.

    What the kernel cannot do goes to PyTorch: other cards, types and layouts, autocast, and gradients.
    """
    if (
        not (type(x) in _PLAIN_TYPES and type(weight) in _PLAIN_TYPES and type(bias) in _PLAIN_TYPES)
        or (is_grad_enabled() and any(one is not None and one.requires_grad for one in (x, weight, bias)))
        or is_autocast_enabled("cuda")
        or _are_functorch_transforms_active()
        or forward_ad._current_level >= 0
    ):
        return _by_pytorch(x, weight, bias, activation)
    # The dispatcher would take longer than the launch, so only what records or intercepts ops goes through it.
    if is_compiling() or _len_torch_dispatch_stack() or _len_torch_function_stack() or _is_tracing():
        compute = torch.ops.gpuprobe.linear.default if _may_suit(x, weight, bias, activation) else _by_pytorch
        return compute(x, weight, bias, activation)
    return _multiply(x, weight, bias, activation)


class Linear(torch.nn.Linear):  # type: ignore[misc]  # PyTorch is not installed where types are checked
    """`nn.Linear`, computed by `linear`."""

    def forward(self, input: Tensor) -> Tensor:
        """Calls `linear` with the layer's weight and bias."""
        return linear(input, self.weight, self.bias)


def swap_linears(model: torch.nn.Module) -> int:
    """Turns each `nn.Linear` of the model into a `Linear`, in place, and returns how many.

    A layer stays the same object, with its parameters and hooks. Subclasses, and layers whose `forward` was replaced,
    are left alone.
    """
    layers = [one for one in model.modules() if type(one) is torch.nn.Linear and "forward" not in vars(one)]
    for layer in layers:
        layer.__class__ = Linear
    return len(layers)


def _by_pytorch(x: Tensor, weight: Tensor, bias: Tensor | None, activation: _Activation) -> Tensor:
    if activation not in _EPILOGUES:
        raise ValueError(f"activation must be None, 'gelu', 'gelu_tanh' or 'silu', not {activation!r}")
    product = functional.linear(x, weight, bias)
    if activation is None:
        return product
    if activation == "silu":
        return functional.silu(product)
    return functional.gelu(product, approximate="tanh" if activation == "gelu_tanh" else "none")


def _may_suit(x: Tensor, weight: Tensor, bias: Tensor | None, activation: _Activation) -> bool:
    """It looks at no size, so torch.compile has no reason to specialise on one."""
    for one in (x, weight) if bias is None else (x, weight, bias):
        if one.dtype != x.dtype or one.device != x.device or one.layout != torch.strided or one.is_nested:
            return False
    return activation in _EPILOGUES and x.dtype in _DTYPES and weight.ndim == 2 and x.ndim > 0 and _is_hopper(x.device)


def _is_hopper(device: torch.device) -> bool:
    return bool(device.type == "cuda" and not torch.version.hip and torch.cuda.get_device_capability(device) == (9, 0))


class _PerThread(threading.local):
    """A launch holds its arguments while it is made, so threads cannot share one."""

    def __init__(self) -> None:
        self.launches: dict[tuple[object, ...], tuple[LinearLaunch | None, tuple[int, ...], int]] = {}


_own = _PerThread()


def _multiply(x: Tensor, weight: Tensor, bias: Tensor | None, activation: _Activation) -> Tensor:
    """The host's time goes in asking tensors for their attributes, so each is asked once and the answers looked up."""
    try:
        x_at, weight_at, bias_at = x.data_ptr(), weight.data_ptr(), 0 if bias is None else bias.data_ptr()
        key = (
            (x.shape, x.stride(), x.dtype, x.device),
            (weight.shape, weight.stride(), weight.dtype, weight.device),
            None if bias is None else (bias.shape, bias.stride(), bias.dtype, bias.device),
            activation,
        )
    except RuntimeError:  # a sparse tensor has no address, and a nested one no shape
        key = None
    if key is None or (x_at | weight_at) % ALIGNMENT or bias_at % BIAS_ALIGNMENT:
        return _by_pytorch(x, weight, bias, activation)
    launches = _own.launches
    if (known := launches.get(key)) is None:
        if len(launches) == _MOST_LAUNCHES:
            del launches[next(iter(launches))]
        shape = (*x.shape[:-1], *weight.shape[:1])
        known = launches[key] = _launch_for(x, weight, bias, activation), shape, x.get_device()
    launch, shape, device = known
    if launch is None:
        return _by_pytorch(x, weight, bias, activation)
    out = x.new_empty(*shape)
    launch(x_at, weight_at, bias_at, out.data_ptr(), torch._C._cuda_getCurrentRawStream(device))
    return out


def _launch_for(x: Tensor, weight: Tensor, bias: Tensor | None, activation: _Activation) -> LinearLaunch | None:
    if not _may_suit(x, weight, bias, activation) or not ((tokens := _rows(x)) and (weights := _rows(weight))):
        return None
    n, k = weight.shape
    if x.shape[-1] != k or (bias is not None and (bias.shape != (n,) or not bias.is_contiguous())):
        return None
    problem = Problem(_DTYPES[x.dtype], tokens.shape[0], n, k, _EPILOGUES[activation])
    return prepared(x.get_device(), problem, tokens, weights)


def _rows(tensor: Tensor) -> Rows | None:
    """None unless it has rows that are contiguous, evenly spaced and apart."""
    try:
        matrix = tensor.view(-1, tensor.shape[-1])
    except RuntimeError:
        return None
    (count, length), (pitch, step) = matrix.shape, matrix.stride()
    pitch = length if count == 1 else pitch
    return Rows(tensor.data_ptr(), (count, pitch), pitch) if count and step == 1 and pitch >= length else None


def _op(x: Tensor, weight: Tensor, bias: Tensor | None, activation: _Activation) -> Tensor:
    return _multiply(x, weight, bias, activation).contiguous()


def _fake_op(x: Tensor, weight: Tensor, bias: Tensor | None, activation: _Activation) -> Tensor:
    return x.new_empty((*x.shape[:-1], weight.shape[0]))


torch.compiler.assume_constant_result(_is_hopper)
# Not `custom_op`, whose wrappers for autograd would run in Python at every call of a compiled model.
torch.library.define(
    "gpuprobe::linear",
    "(Tensor x, Tensor weight, Tensor? bias, str? activation) -> Tensor",
    tags=torch.Tag.pt2_compliant_tag,
)
torch.library.impl("gpuprobe::linear", "default", _op)
torch.library.register_fake("gpuprobe::linear", _fake_op)
