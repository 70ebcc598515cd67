"""Random streams that depend on a position in the run, not on what ran before it."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


def seed_everything(*position: int, device: torch.device | None = None) -> None:
    """Seed Python, NumPy and torch on the CPU, and on ``device`` if it is a GPU."""
    # The length keeps (1, 2) apart from (1, 2, 0), which SeedSequence would pad to the same state.
    seed = int(np.random.SeedSequence([len(position), *position]).generate_state(1)[0])
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    if device is not None and device.type == "cuda":
        torch.cuda.manual_seed(seed)


@contextmanager
def restoring_random_states(device: torch.device) -> Iterator[None]:
    """Leave the streams that ``seed_everything`` seeds as they were. CUDA must have started, if that is the device."""
    generators = [torch.default_generator, *(torch.cuda.default_generators if device.type == "cuda" else ())]
    python_state, numpy_state = random.getstate(), np.random.get_state()
    torch_states = [generator.get_state() for generator in generators]
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        for generator, state in zip(generators, torch_states, strict=True):
            generator.set_state(state)
