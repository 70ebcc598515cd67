# ruff: noqa: E402
import os

# Before torch is imported: the test workers, and the processes that they start, share the cores.
os.environ["OMP_NUM_THREADS"] = "1"

from pathlib import Path

import pytest
from hypothesis import settings

import helpers
from framework import UserError
from framework.interop.huggingface.hub import download
from framework.train import reporting
from framework.train.reporting import draw_curves

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def draw_curves_only_if_marked(request, monkeypatch):
    """Drawing a run's curves takes longer than most of the tests' runs do."""
    if not request.node.get_closest_marker("curves"):
        monkeypatch.setattr(reporting, "draw_curves", lambda records, path: path.write_bytes(b"not drawn"))


@pytest.fixture(scope="session")
def corpora():
    """Real speech that is not part of the repository; see docs/development.md."""
    if "SPEECHTASK_CORPORA" not in os.environ:
        pytest.skip("SPEECHTASK_CORPORA is not set")
    return Path(os.environ["SPEECHTASK_CORPORA"])


@pytest.fixture(scope="session")
def tones(tmp_path_factory):
    """Training and validation directories in which each letter is a tone."""
    root = tmp_path_factory.mktemp("tones")
    helpers.write_tone_data(root / "train", 40, seed=0)
    helpers.write_tone_data(root / "valid", 8, seed=1)
    return root


@pytest.fixture(scope="session")
def tone_model(tones, tmp_path_factory):
    """An experiment whose model reads the tones without errors."""
    exp = tmp_path_factory.mktemp("tone_model")
    flags = ["--max_steps", 200, "--valid_interval", 100, "--batch_size", 8, "--optim_conf", "lr=5e-3"]
    with pytest.MonkeyPatch.context() as patch:  # the test that first asks for it may have drawing turned off
        patch.setattr(reporting, "draw_curves", draw_curves)
        helpers.train(tones, exp, *flags, "--specaug", "none").check()
    return exp


@pytest.fixture(scope="session")
def hub_model():
    """Fetches a real pretrained model. Outside CI, a test is skipped where the hub cannot be reached."""

    def fetch(name):
        try:
            return download(name, with_weights=True)
        except UserError as error:
            if "CI" in os.environ:
                raise
            pytest.skip(str(error))

    return fetch


@pytest.fixture(scope="session")
def english_model(hub_model):
    return hub_model("facebook/wav2vec2-base-960h")


@pytest.fixture(scope="session")
def small_xlsr(tmp_path_factory):
    """A pretraining checkpoint of the XLS-R family, with random weights."""
    import transformers

    transformers.set_seed(0)  # or the weights would depend on the tests that ran before
    folder = tmp_path_factory.mktemp("xlsr")
    shape = dict(hidden_size=32, num_hidden_layers=2, num_attention_heads=2, intermediate_size=48, conv_dim=[16] * 7)
    config = transformers.Wav2Vec2Config(**shape, feat_extract_norm="layer", do_stable_layer_norm=True, conv_bias=True)
    transformers.Wav2Vec2ForPreTraining(config).save_pretrained(folder)
    return folder
