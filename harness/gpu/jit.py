"""The driver's own PTX compiler."""

from gpuprobe.harness.build.compile import compiler_name
from gpuprobe.harness.cupti.modules import take_own_cubins
from gpuprobe.harness.device.driver import CudaError, cu, cuda_level_text
from gpuprobe.harness.errors import BuildError, Unsupported


def load_ptx(ptx: bytes) -> bytes:
    """The machine code that an application gets for this PTX. It needs `keeping_cubins`.

    The driver's linker would hand its code back unasked, but compiles as for separate units: it ignores `setmaxnreg`.
    """
    take_own_cubins()
    try:
        module = cu.cuModuleLoadData(ptx)
    except CudaError as error:
        if "UNSUPPORTED_PTX_VERSION" in str(error):
            raise Unsupported(
                f"`--jit driver` needs a driver as new as {compiler_name()}, whose PTX this one, at "
                f"{cuda_level_text(cu.cuDriverGetVersion())}, cannot read: run without it"
            ) from None
        raise BuildError(f"the driver could not compile the PTX: {error}") from None
    cubins = take_own_cubins()
    cu.cuModuleUnload(module)
    if len(cubins) != 1:
        raise BuildError(f"CUPTI showed {len(cubins)} cubins for one module, so the audit cannot see the code")
    return cubins[0]
