"""Process-wide settings for the commands. Importing the package changes none of them."""

import ctypes
import os
import platform


def limit_thread_spinning() -> None:
    """Call before torch is imported.

    Its idle threads spin for milliseconds by default. When another program shares the cores, they spin in the
    way of the thread that they wait for, and everything runs some twenty times slower.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "3000")


def keep_compiled_kernels() -> None:
    """Make room for every shape of a training run. oneDNN keeps 1,024 kernels, and would compile them over and over."""
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "4096")


def reuse_freed_memory() -> None:
    """Stop glibc from handing large blocks back to the system, which zeroes them again for every batch."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold, arena_max = -1, -3, -8
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 1 << 30)
        libc.mallopt(mmap_threshold, 1 << 28)
        libc.mallopt(arena_max, 1)  # other threads' arenas would ignore those limits
