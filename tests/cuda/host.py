"""Build CUDA source for the host with g++, and call its kernels."""

import ctypes
import re
import subprocess
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

HEADER = Path(__file__).with_name("host.h")
CLOCK = r"\1 = globaltimer();"  # in place of the card's
LAUNCHER = """
extern "C" bool launch_{name}(unsigned blocks, unsigned threads, void** args) {{
  return launch({name}, blocks, threads, args);
}}
"""


@cache
def build(source):
    names = re.findall(r"__global__ void (\w+)", source)
    source = re.sub(r'asm volatile\("mov.u64 %0, %%globaltimer;" : "=l"\((.*)\)\);', CLOCK, source)
    source += "".join(LAUNCHER.format(name=name) for name in names)
    with TemporaryDirectory() as folder:
        library = Path(folder, "kernels.so")
        flags = ["-std=c++20", "-shared", "-fPIC", "-Werror=double-promotion", "-include", HEADER]
        flags += ["-U_FORTIFY_SOURCE"]  # which would refuse a jump to another fiber's stack
        subprocess.run(
            ["g++", *flags, "-o", library, "-x", "c++", "-"], input=source.encode(), check=True
        )
        return ctypes.CDLL(str(library))


def launch(source, name, blocks, threads, arguments):
    """`arguments` are the raw bytes of each."""
    if not (0 < blocks < 2**31 and 0 < threads <= 1024):
        raise RuntimeError(f"invalid launch of {blocks} blocks of {threads} threads")
    buffer = ctypes.create_string_buffer(b"".join(raw.ljust(8, b"\0") for raw in arguments))
    start, count = ctypes.addressof(buffer), len(arguments)
    pointers = (ctypes.c_void_p * count)(*range(start, start + 8 * count, 8))
    launcher = getattr(build(source), f"launch_{name}")
    launcher.restype = ctypes.c_bool
    if not launcher(blocks, threads, pointers):
        raise RuntimeError(f"{name}: not every thread reached the barrier")
