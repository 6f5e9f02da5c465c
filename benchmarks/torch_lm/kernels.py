"""Compiles `kernels.c`, and calls it on tensors."""

import ctypes
import subprocess
import tempfile
from pathlib import Path

import torch

CHUNK, PANEL = 64, 16  # as in kernels.c
# The largest value, the longest vector in a lane, and the byte for zero. Two rounded lengths multiply to under 2**15.
WEIGHTS, ACTIVATIONS = (63.0, 125.0, 0), (127.0, 253.0, 128)


def _compiled() -> ctypes.CDLL:
    flags = ["-O3", "-march=native", "-ffast-math", "-fopenmp-simd", "-fno-strict-aliasing", "-shared", "-fPIC"]
    flags.append("-mprefer-vector-width=512")
    with tempfile.TemporaryDirectory() as folder:
        library = f"{folder}/kernels.so"
        subprocess.run(["gcc", *flags, Path(__file__).with_suffix(".c"), "-o", library, "-lm"], check=True)
        return ctypes.CDLL(library)


_KERNELS = _compiled()


def _at(tensor: torch.Tensor) -> ctypes.c_void_p:
    return ctypes.c_void_p(tensor.data_ptr())


def _quantize(rows: torch.Tensor, largest: float, longest: float, zero: int) -> tuple[torch.Tensor, torch.Tensor]:
    rows, values, scales = rows.contiguous(), torch.empty(rows.shape, dtype=torch.int8), torch.empty(len(rows))
    limits = ctypes.c_float(largest), ctypes.c_float(longest)
    _KERNELS.quantize(_at(rows), *rows.shape, *limits, zero, _at(values), _at(scales))
    return values, scales


class Linear:
    """The product with one or more weight matrices, stacked. Weights have 7 bits, and activations 8."""

    def __init__(self, *weights: torch.Tensor) -> None:
        values, self._scales = _quantize(torch.cat(weights).float(), *WEIGHTS)
        self._offsets = -128 * values.sum(1, dtype=torch.int32)
        chunks = values.shape[1] // CHUNK
        steps = values.view(-1, PANEL, chunks, CHUNK // 4, 4).permute(0, 2, 3, 1, 4)  # panel, chunk, step, output, four
        lanes = steps.sum(2, dtype=torch.int16).unflatten(3, (2, 2)).sum(4, dtype=torch.int16)
        self._panels = torch.cat([(-128 * lanes).view(torch.int8)[:, :, None], steps], 2).contiguous()

    def __call__(self, rows: torch.Tensor) -> torch.Tensor:
        values, scales = _quantize(rows, *ACTIVATIONS)
        out = torch.empty(len(rows), len(self._scales))
        weights = _at(self._panels), _at(self._offsets), _at(self._scales)
        _KERNELS.multiply(_at(values), _at(scales), *rows.shape, *weights, _at(out), out.shape[1])
        return out


def attend(
    tokens: torch.Tensor, shared: torch.Tensor, own: torch.Tensor, filled: int, is_writing: bool, out: torch.Tensor
) -> None:
    """Causal attention of one sequence's new tokens, whose keys and values go into `own` after the `filled` ones.

    `tokens` is by token, head (queries, keys, values) and channel.
    `shared` and `own` are by key or value, head, token and channel.
    """
    (count, all_heads, channels), key_heads = tokens.shape, own.shape[1]
    sizes = count, all_heads - 2 * key_heads, key_heads, channels
    memories = _at(shared), shared.shape[2], shared.stride(1), _at(own), filled, own.stride(1)
    _KERNELS.attend(_at(tokens), *sizes, *memories, is_writing, _at(out))
