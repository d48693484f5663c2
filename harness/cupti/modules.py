"""The machine code of the modules that the driver loads, which only CUPTI shows."""

import ctypes
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from ctypes import POINTER, c_int, c_size_t, c_uint32, c_void_p
from typing import Any

from gpuprobe.harness.cupti.activity import attached
from gpuprobe.harness.cupti.calls import layout
from gpuprobe.harness.cupti.library import call

RESOURCES = 3  # CUpti_CallbackDomain
# The second comes with each launch, and so also for a module that was loaded before CUPTI was attached.
MODULE_LOADED, MODULE_PROFILED = 6, 8

Module = layout("CUpti_ModuleResourceData", moduleId=c_uint32, cubinSize=c_size_t, pCubin=c_void_p)
Resource = layout("CUpti_ResourceData", context=c_void_p, resourceHandle=c_void_p, resourceDescriptor=POINTER(Module))

_cubins: dict[int, bytes] = {}
_by_thread: dict[int, list[bytes]] = {}


@contextmanager
def keeping_cubins() -> Iterator[Mapping[int, bytes]]:
    """Attaches CUPTI. The mapping, by module, grows until the end."""
    subscriber = c_void_p()
    with attached():
        call("cuptiSubscribe", ctypes.byref(subscriber), _CALLBACK, None)
        try:
            call("cuptiEnableDomain", 1, subscriber, RESOURCES)
            yield _cubins
        finally:
            call("cuptiUnsubscribe", subscriber)
            _cubins.clear()
            _by_thread.clear()


def take_own_cubins() -> list[bytes]:
    """Those that this thread has loaded since it last asked."""
    return _by_thread.pop(threading.get_ident(), [])


def _keep_cubin(_: int, domain: int, event: int, resource: Any) -> None:
    """The driver holds its locks meanwhile, so this only copies."""
    if domain == RESOURCES and event in (MODULE_LOADED, MODULE_PROFILED):
        module = resource.contents.resourceDescriptor.contents
        if module.pCubin and module.moduleId not in _cubins:
            _cubins[module.moduleId] = cubin = ctypes.string_at(module.pCubin, module.cubinSize)
            _by_thread.setdefault(threading.get_ident(), []).append(cubin)


_CALLBACK = ctypes.CFUNCTYPE(None, c_void_p, c_int, c_uint32, POINTER(Resource))(_keep_cubin)
