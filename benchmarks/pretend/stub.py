"""Builds stub.c, which a process preloads in place of CUDA's runtime and driver, cuBLAS and NCCL."""

import ctypes
import os
import re
import subprocess
import sysconfig
from pathlib import Path

ROOT = Path(__file__).parents[2]
_SITE = Path(sysconfig.get_path("purelib"))
_LIBRARY = "libcuda.so.1"
_REPLACED = re.compile(r"_*cuda[A-Z]|cu[A-Z]|nccl|cublas")
_KEPT = re.compile(r"Register(Fat|Function|Var)|UnregisterFat|CallConfiguration|^cuFile|GetVersion$|^ncclGet.*Error")
_LAUNCHES = re.compile(r"Launch|[Gg]em[mv]|Matmul$")


def can_build() -> bool:
    return (_SITE / "torch/lib/libtorch_cuda.so").exists() and (_SITE / "triton").exists()


def _other_functions() -> str:
    """Every function that torch or Triton may call does nothing, unless stub.c has it."""
    libraries = [_SITE / f"torch/lib/lib{x}.so" for x in ("torch_cuda", "c10_cuda", "torch_python", "caffe2_nvrtc")]
    names = re.findall(r" [Uw] (\w+)", subprocess.check_output(["nm", "-D", "--undefined-only", *libraries], text=True))
    names += [*re.findall(r"cu[A-Z]\w*", (_SITE / "triton/backends/nvidia/driver.c").read_text()), "cuCtxGetDevice"]
    return "extern long sim_launches;\n" + "".join(
        f"__attribute__((weak)) int {name}() {{ sim_launches += {int(bool(_LAUNCHES.search(name)))}; return 0; }}\n"
        for name in sorted(set(names))
        if _REPLACED.match(name) and not _KEPT.search(name)
    )


def environment(folder: Path) -> dict[str, str]:
    """For a process that sees one pretend GPU. The library and all caches lie in `folder`."""
    (folder / "rest.c").write_text(_other_functions())
    includes = [f"-I{path}" for path in (*_SITE.glob("nvidia/cu*/include"), _SITE / "triton/backends/nvidia/include")]
    sources = [Path(__file__).with_name("stub.c"), folder / "rest.c"]
    flags = ["-O1", "-w", "-shared", "-fPIC", f"-Wl,-soname,{_LIBRARY}"]
    subprocess.run(["gcc", *flags, *includes, *sources, "-o", folder / _LIBRARY, "-ldl"], check=True)
    inherited = {key: x for key, x in os.environ.items() if key not in ("CUDA_VISIBLE_DEVICES", "DS_ACCELERATOR")}
    return inherited | {
        "LD_PRELOAD": str(folder / _LIBRARY),
        "PYTHONPATH": os.pathsep.join(map(str, (ROOT, ROOT / "kernels"))),
        "TRITON_LIBCUDA_PATH": str(folder),
        "TRITON_CACHE_DIR": str(folder / "triton"),
        "SEGRE_CACHE": str(folder / "segre"),
        "CUDA_CACHE_DISABLE": "1",
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
    }


def counter(name: str) -> ctypes.c_long:
    """One of the `sim_` variables of stub.c, in such a process."""
    return ctypes.c_long.in_dll(ctypes.CDLL(None), f"sim_{name}")
