"""Large matrix products in seven eighths of the multiplications, for CPU cores that can multiply no faster."""

import functools
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor

_SHORTEST_SIDE, _FEWEST_WEIGHTS = 512, 1 << 20  # of what one core multiplies


def strassen_pays(rows: int, weight: Tensor) -> bool:
    """It trades products for sums. More cores or wider vectors speed up the products, and leave the sums to memory."""
    threads = torch.get_num_threads()
    is_large = min(rows // threads, *weight.shape) >= _SHORTEST_SIDE and weight.numel() >= _FEWEST_WEIGHTS
    return is_large and threads <= 2 and torch.backends.cpu.get_cpu_capability() == "AVX2"


def multiply(a: Tensor, b: Tensor, bias: Tensor) -> Tensor:
    """(M, K) @ (K, N) + (N,), with no gradient. Rows are added to each other, so a NaN in one spreads."""
    out = a.new_empty(len(a), b.shape[1])
    if torch.get_num_threads() == 1:
        _in_seven_products(a, b, bias, out)
    elif len(a) > b.shape[1]:
        list(_cores().map(_in_seven_products, a.tensor_split(2), [b, b], [bias, bias], out.tensor_split(2)))
    else:
        list(_cores().map(_in_seven_products, [a, a], *(x.tensor_split(2, dim=-1) for x in (b, bias, out))))
    return out


def multiply_pairs(lefts: Sequence[Tensor], rights: Sequence[Tensor]) -> list[Tensor]:
    """Two products of like size, a core for each, which is quicker than halving both."""
    outs = [a.new_empty(len(a), b.shape[1]) for a, b in zip(lefts, rights, strict=True)]
    zeros = [out.new_zeros(out.shape[1]) for out in outs]
    list((map if torch.get_num_threads() == 1 else _cores().map)(_in_seven_products, lefts, rights, zeros, outs))
    return outs


@functools.cache
def _cores() -> ThreadPoolExecutor:
    """Two threads that each compute alone. On products this small, a team of two would lose most of the gain."""
    threads, ready = torch.get_num_threads(), threading.Barrier(2)

    def work_alone(_: int) -> None:
        torch.get_num_threads()  # PyTorch sets a thread up on its first use, which would undo the next line
        torch.set_num_threads(1)
        ready.wait()

    pool = ThreadPoolExecutor(2)
    list(pool.map(work_alone, range(2)))
    torch.set_num_threads(threads)  # for threads that start later
    return pool


@torch.inference_mode()
def _in_seven_products(a: Tensor, b: Tensor, bias: Tensor, out: Tensor) -> None:
    """Winograd's form of Strassen's method, on the even part of each side."""
    (a11, a12, a21, a22), (b11, b12, b21, b22), (c11, c12, c21, c22) = map(_quarters, (a, b, out))
    rows, depth, columns = 2 * len(a11), 2 * len(b11), 2 * b11.shape[1]
    left_bias, right_bias = bias[:columns].view(2, -1)
    left, right = a21 + a22, b12 - b11
    torch.addmm(right_bias - left_bias, left, right, out=c22)
    torch.addmm(left_bias, a11, b11, out=c11)
    torch.addmm(c11, left.sub_(a11), torch.sub(b22, right, out=right), out=c12)
    c11.addmm_(a12, b21)
    c21.copy_(c12)
    c12.add_(c22).addmm_(torch.sub(a12, left, out=left), b22)
    c22.add_(c21.addmm_(torch.sub(a11, a21, out=left), b22 - b12))
    c21.addmm_(a22, right.sub_(b21), alpha=-1)
    if depth < len(b):
        out[:rows, :columns].addr_(a[:rows, -1], b[-1, :columns])
    if columns < b.shape[1]:
        out[:rows, -1] = a[:rows] @ b[:, -1] + bias[-1]
    if rows < len(a):
        out[-1] = a[-1] @ b + bias


def _quarters(x: Tensor) -> tuple[Tensor, ...]:
    rows, columns = len(x) // 2, x.shape[1] // 2
    return tuple(x.narrow(0, top, rows).narrow(1, left, columns) for top in (0, rows) for left in (0, columns))
