"""Compiles every Triton kernel for each card without a GPU, and prints a JSON line of resources for each.

Each kernel is called through its own wrapper, so types, alignments and block sizes are those of a real launch.
"""

import json
import re
import subprocess
import sys
import tempfile

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import JITFunction, create_function_from_signature

from segre_kernels import logprobs_triton, norm_triton, overlap_triton, search_triton
from segre_kernels.overlap import Texts


def compile_instead_of_running(kernel, *arguments, grid, warmup, **constants):
    for card in map(int, sys.argv[1:]):
        target = GPUTarget("cuda", card, 32)
        backend = make_backend(target)
        bound = create_function_from_signature(kernel.signature, kernel.params, backend)(*arguments, **constants)
        options, *source = kernel._pack_args(backend, constants, *bound)
        compiled = triton.compile(ASTSource(kernel, *source), target, options.__dict__)
        with tempfile.NamedTemporaryFile() as binary:
            binary.write(compiled.asm["cubin"])
            binary.flush()
            usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", binary.name], text=True)
        used = {name: int(value) for name, value in re.findall(r"\b(REG|STACK|LOCAL|SHARED):(\d+)", usage)}
        row = {
            "kernel": kernel.__name__,
            "card": card,
            "case": f"{arguments[0].dtype} {constants}",
            "registers": used["REG"],
            "spilled": used["STACK"] + used["LOCAL"],
            "shared": compiled.metadata.shared + used["SHARED"],
        }
        print(json.dumps(row))


def call_every_kernel():
    index = torch.zeros(2, 2, dtype=torch.long)
    for order, longest in [(1, 142), (2, 512), (3, 512), (4, 1024)]:
        texts = Texts.of([np.zeros(longest, np.int32)] * 2, index.device)
        overlap_triton.overlap(*texts[:2], *index, order)
        overlap_triton.edit_distance(*texts, index)
    for dtype in (torch.bfloat16, torch.float16, torch.float32):
        for columns in (4096, 4096 + 89):  # a vocabulary's last chunk is not aligned
            logits, sums = torch.zeros(2, columns, dtype=dtype), torch.zeros(2)
            logprobs_triton.fold(logits, index[0], *[sums] * 3)
            logprobs_triton.gradient(logits, index[0], *[sums] * 4)
        x, vector = torch.zeros(3, 1024, dtype=dtype, requires_grad=True), torch.zeros(1024)
        norm_triton.AddNorm.apply(x, x, vector, vector, 1e-5, 0.1).sum().backward()
        qkv, cache = [torch.zeros(2, 16, 64, dtype=dtype)] * 3, torch.zeros(2, 141, 2, 16, 64, dtype=dtype)
        for bias in (None, torch.zeros(16, 257, dtype=dtype)):
            search_triton.beam_attention(*qkv, cache, torch.zeros(2, 141, dtype=torch.int32), index[0, :1], bias)
        search_triton.span_attention(*qkv, index.view(1, 4), 16)


if __name__ == "__main__":
    JITFunction.run = compile_instead_of_running
    call_every_kernel()
