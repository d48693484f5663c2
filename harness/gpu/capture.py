"""Records work into a CUDA graph instead of running it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from gpuprobe.harness.device.driver import CudaError, cu
from gpuprobe.harness.gpu.pytorch import imported_torch


def nodes_so_far(stream: int) -> int:
    """In the graph that the stream is capturing."""
    return int(cu.cuGraphGetNodes(cu.cuStreamGetCaptureInfo(stream)[2])[1])


def is_capturing(stream: int) -> bool:
    """False too once a forbidden call has spoiled the capture."""
    return bool(cu.cuStreamIsCapturing(stream) == cu.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_ACTIVE)


@contextmanager
def captured(stream: int, enqueue: Callable[[], object]) -> Iterator[Callable[[], object]]:
    """Gives the function that replays the graph on the stream."""
    if torch := imported_torch():
        with _captured_by_torch(torch, stream, enqueue) as replay:
            yield replay
        return
    _begin(stream)
    try:
        enqueue()
    except BaseException:
        _abandon(stream)
        raise
    graph = cu.cuStreamEndCapture(stream)
    executable = cu.cuGraphInstantiate(graph, 0)
    try:
        yield lambda: cu.cuGraphLaunch(executable, stream)
    finally:
        with suppress(CudaError):  # after a fault, which is the error to report
            cu.cuGraphExecDestroy(executable)
            cu.cuGraphDestroy(graph)


@contextmanager
def _captured_by_torch(torch: Any, stream: int, enqueue: Callable[[], object]) -> Iterator[Callable[[], object]]:
    """Its allocator must keep the graph's memory apart, and its generators must advance with each replay."""
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin(capture_error_mode="relaxed")
    try:
        enqueue()
    except BaseException:
        # PyTorch leaves capture mode only by ending a sound capture, so it is handed one.
        _abandon(stream)
        _begin(stream)
        cu.cuEventRecordWithFlags(
            event := cu.cuEventCreate(0), stream, cu.CUevent_record_flags.CU_EVENT_RECORD_EXTERNAL
        )
        with suppress(RuntimeError):
            graph.capture_end()
        graph.reset()
        cu.cuEventDestroy(event)
        raise
    graph.capture_end()
    try:
        yield graph.replay
    finally:
        graph.reset()


def _begin(stream: int) -> None:
    cu.cuStreamBeginCapture(stream, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)


def _abandon(stream: int) -> None:
    with suppress(CudaError):
        cu.cuGraphDestroy(cu.cuStreamEndCapture(stream))
