"""How large a batch is where the user does not say, and whether it has work for every rank."""

import logging
import math

import torch

from framework.data.batching import CorpusPlan
from framework.data.corpus import Corpus
from framework.train.distributed import World
from framework.train.options import DEFAULT_BATCH_SECONDS
from framework.utils.devices import gpu_gibibytes

logger = logging.getLogger(__name__)

# By estimate, a wav2vec2 of a billion weights keeps 0.15 GiB of half-precision activations for each second.
_SECONDS_PER_GIB = 4
# A small corpus in large batches would be trained for too few steps.
_FEWEST_BATCHES_IN_AN_EPOCH = 100
_NEGLIGIBLE_IDLE_SHARE = 0.02


def default_batch_seconds(corpus: Corpus, world: World) -> float:
    """Over all ranks: what their devices hold, as far as the corpus allows. Every rank must call it."""
    one_clip_each = math.ceil(world.size * corpus.longest) if world.size > 1 else 0
    least = max(DEFAULT_BATCH_SECONDS, one_clip_each)
    most = corpus.seconds // _FEWEST_BATCHES_IN_AN_EPOCH
    if most <= least:
        return float(least)
    held = world.size * min(world.gather(_seconds_held_by(world.device)))
    return float(max(least, min(held, most)))


def _seconds_held_by(device: torch.device) -> float:
    if device.type != "cuda":
        return DEFAULT_BATCH_SECONDS
    gibibytes = gpu_gibibytes(device)
    return max(DEFAULT_BATCH_SECONDS, _SECONDS_PER_GIB * gibibytes)


def report_idle_ranks(plan: CorpusPlan, ranks: int, is_new_run: bool) -> None:
    """Say so if some batches have fewer clips than there are ranks."""
    short = {clips: count for clips, count in plan.sizes.items() if clips < ranks}
    if not short:
        return
    idle_share = sum((ranks - clips) * count for clips, count in short.items()) / (ranks * len(plan))
    finding = f"{sum(short.values())} of an epoch's {len(plan)} batches have fewer clips than the {ranks} ranks"
    if idle_share < _NEGLIGIBLE_IDLE_SHARE or sum(short.values()) <= len(plan.pools) < len(plan):
        logger.info("%s, which leaves some idle.", finding)
        return
    max_clips, _ = plan.limits
    if plan.corpus.rows < ranks:
        advice = "Use fewer ranks."
    elif not is_new_run:
        advice = "A resumed run keeps its batch, so use fewer ranks."
    elif max_clips is not None and max_clips < ranks:
        advice = f"--batch_size counts over all ranks: raise it to {ranks} or more, or use fewer ranks."
    else:
        enough = math.ceil(ranks * plan.corpus.longest)
        advice = f"--batch_seconds counts over all ranks: raise it to {enough} or more, or use fewer ranks."
    logger.warning("%s, so ranks are idle %.0f%% of the time. %s", finding, 100 * idle_share, advice)
