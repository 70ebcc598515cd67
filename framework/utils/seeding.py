"""Random streams that depend on a position in the run, not on what ran before it."""

import random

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
