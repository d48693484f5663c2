"""The driver's own PTX compiler."""

import ctypes

from gpuprobe.harness.build.compile import compiler_name
from gpuprobe.harness.device.driver import CudaError, cu, cuda_level_text
from gpuprobe.harness.errors import BuildError, Unsupported


def link_ptx(ptx: bytes) -> bytes:
    """Through the linker, which unlike a module load hands the machine code back for the audit.

    It compiles as `ptxas -c` does, for separate units, so the code can differ from a module load's.
    """
    state = cu.cuLinkCreate(0, [], [])
    try:
        cu.cuLinkAddData(state, cu.CUjitInputType.CU_JIT_INPUT_PTX, ptx, len(ptx), b"kernel.ptx", 0, [], [])
        address, size = cu.cuLinkComplete(state)
        return ctypes.string_at(int(address), size)
    except CudaError as error:
        if "UNSUPPORTED_PTX_VERSION" in str(error):
            raise Unsupported(
                f"`--jit driver` needs a driver as new as {compiler_name()}, whose PTX this one, at "
                f"{cuda_level_text(cu.cuDriverGetVersion())}, cannot read: run without it"
            ) from None
        raise BuildError(f"the driver could not compile the PTX: {error}") from None
    finally:
        cu.cuLinkDestroy(state)
