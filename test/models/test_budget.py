"""Building a stored model: quickly, whatever its parts compute, and never far beyond its weights."""

import copy
import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

from framework.encoders.whisper import WhisperEncoder
from framework.models.budget import building_for
from framework.models.storage import load_weights
from framework.utils.errors import UserError
from helpers import assert_same_weights, run_process


class Computing(nn.Module):
    """It does in __init__ what the meta device could not."""

    def __init__(self):
        super().__init__()
        self.conv = nn.utils.parametrizations.weight_norm(nn.Conv1d(2, 3, 4))
        frames = self.conv(torch.zeros(1, 2, 9)).shape[2]
        self.first, self.second = nn.Linear(frames, frames), nn.Linear(frames, frames)
        self.second.weight = self.first.weight
        self.in_a_list = [self.first.bias]
        self.register_buffer("table", torch.linspace(0, 1, frames).sin(), persistent=False)
        self.scale = float(self.table.numpy().sum())

    def forward(self, x):
        return self.second(self.first(self.conv(x) * self.table)) * self.scale + self.in_a_list[0]


def test_a_part_may_compute_and_share_tensors_as_it_is_built():
    trained, x = Computing(), torch.randn(1, 2, 9)
    with building_for(trained.state_dict(), "here"):
        restored = Computing()
    load_weights(restored, trained.state_dict(), "here")
    assert torch.equal(restored(x), trained(x)) and restored.second.weight is restored.first.weight


def test_nothing_is_drawn_in_the_build_and_the_layers_are_ordinary_after_it():
    before = torch.get_rng_state()
    with building_for({}, "here"):
        parts = [WhisperEncoder(80, num_blocks=1), nn.Embedding(9, 9), nn.GRU(9, 9), nn.Linear(9, 9)]
        parts.append(copy.deepcopy(parts[-1]))
    assert torch.equal(torch.get_rng_state(), before)
    parts[-1].reset_parameters()
    torch.set_rng_state(before)
    assert_same_weights(parts[-1].state_dict(), nn.Linear(9, 9).state_dict())


def test_endless_layers_are_refused_even_without_weights():
    with pytest.raises(UserError, match="far larger"), building_for({}, "here"):
        nn.ModuleList(nn.Identity() for _ in range(10**9))


def test_each_thread_has_its_own_budget_or_none():
    all_inside = threading.Barrier(3, timeout=60)

    def build_for(elements):
        with building_for({"weight": torch.empty(elements, device="meta")}, "here"):
            all_inside.wait()
            try:
                return nn.Linear(10_000, 10_000).weight.shape
            finally:
                all_inside.wait()

    with ThreadPoolExecutor(2) as pool:
        large, small = pool.submit(build_for, 10**8), pool.submit(build_for, 10)
        all_inside.wait()
        before = torch.get_rng_state()
        nn.Linear(9, 9)
        all_inside.wait()
    assert not torch.equal(torch.get_rng_state(), before)
    assert large.result() == (10_000, 10_000) and "far larger" in str(small.exception())


EVERY_SIZE_HUGE = """
import argparse, contextlib, json, resource
from framework.config.conf import conf_parameters
from framework.decoders import decoder_choices
from framework.encoders import encoder_choices
from framework.frontends import frontend_choices
from framework.layers import preencoder_choices
from framework.layers.normalize import GlobalMVN
from framework.models.budget import building_for
from framework.utils.errors import UserError

def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000

SMALL = dict(num_blocks=2, output_size=48, hidden_size=16, linear_units=16, conv_channels=[8], conv_kernels=[4],
             conv_strides=[2])
growth = {}
for choices in (frontend_choices, preencoder_choices, encoder_choices, decoder_choices):
    for name in choices.classes.keys() - {"pretrained"}:
        parameters = conf_parameters(choices.get_class(name))[0]
        given = dict(input_size=1 if name == "wav2vec2" else 80, vocab_size=9, encoder_output_size=16)
        given = {key: value for key, value in given.items() if key in choices.supplied}
        for key in [key for key, parameter in parameters.items() if type(parameter.default) is int]:
            for size in ([] if key in choices.supplied else [4_800_001, 96_000_000]):
                conf = {key: value for key, value in SMALL.items() if key in parameters} | {key: size}
                args = argparse.Namespace(**{choices.name: name, f"{choices.name}_conf": conf})
                before = peak_megabytes()
                with contextlib.suppress(UserError), building_for({}, "here"):
                    part = choices.build(args, **given)
                    if choices is frontend_choices:
                        GlobalMVN(part.output_size())
                growth[f"{name} {key} {size}"] = peak_megabytes() - before
print(json.dumps(growth))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the unit of ru_maxrss differs")
def test_no_number_in_a_config_makes_a_build_take_much_memory():
    growth = json.loads(run_process(sys.executable, "-c", EVERY_SIZE_HUGE).check().out)
    assert len(growth) > 100 and not {case: megabytes for case, megabytes in growth.items() if megabytes > 250}
