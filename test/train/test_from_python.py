import os
import sys

import pytest

from framework import UserError, load
from framework.config.yaml_io import read_yaml_mapping
from framework.tasks import ASRTask
from helpers import TINY, data_flags, run_process, tone_speech, train_words

ENCODER = dict(output_size=32, linear_units=48, num_blocks=2, subsampling_channels=4)


def test_keywords_and_words_train_the_same_model_and_give_its_folder(tones, tmp_path):
    words = [*TINY, "--max_steps", 2, "--specaug", "none", "--speed_perturb", "--gain_db_range", -6, 0]
    by_words = ASRTask.train(data_flags(tones, tmp_path / "words"), *words, "--optim_conf", "lr=1e-5")
    by_keywords = ASRTask.train(
        train_data=tones / "train",
        valid_data=[str(tones / "valid")],
        output_dir=tmp_path / "key words",
        encoder_conf=ENCODER,
        frontend_conf={"n_mels": 20},
        optim_conf={"lr": 1e-5},
        batch_size=4,
        use_tensorboard=False,
        device="cpu",
        precision="fp32",
        max_steps=2,
        specaug=None,
        speed_perturb=[],
        gain_db_range=(-6, 0),
        allow_pipes=True,
        patience=None,
    )
    assert by_keywords == tmp_path / "key words/model"
    assert (by_words / "model.safetensors").read_bytes() == (by_keywords / "model.safetensors").read_bytes()
    assert "text" in load(by_keywords).transcribe((tone_speech("abc"), 16000))
    assert ASRTask.main(cmd=["--output_dir", tmp_path / "words", "--max_steps", 3]) == by_words
    assert read_yaml_mapping(tmp_path / "words/config.yaml")["max_steps"] == 3


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (dict(max_epochs=3), "Did you mean '--max_epoch'"),
        (dict(max_epoch=0), "a whole number above 0"),
        (dict(encoder_conf={"num_block": 1}), "Did you mean 'num_blocks'"),
        (dict(train_data="nowhere"), "nowhere"),
        (dict(valid_data=None), "valid_data"),
        (dict(output_dir="x" * 300), "too long"),
    ],
)
def test_a_mistake_is_raised(tones, tmp_path, settings, message):
    with pytest.raises(UserError, match=message):
        ASRTask.train(data_flags(tones, tmp_path), **settings)


def test_main_still_ends_a_script_with_one_message(capsys):
    with pytest.raises(SystemExit) as stop:
        ASRTask.main(cmd=[])
    assert stop.value.code == 2 and "error: training needs --train_data" in capsys.readouterr().err


UNTOUCHED = """
import ctypes, logging, os, random, signal, sys, warnings
import numpy as np, torch, torch._dynamo
from framework.tasks import ASRTask
import framework.tasks.training

def maps_large_blocks():
    # glibc maps a block of its own for 100 MB, unless the allocator has been tuned.
    block = np.empty(100 << 20, np.uint8)
    heap = next(line for line in open("/proc/self/maps") if "[heap]" in line)
    start, end = (int(edge, 16) for edge in heap.split()[0].split("-"))
    return not start <= block.ctypes.data < end

def state():
    logger = logging.getLogger("framework")
    return dict(
        allocator=maps_large_blocks(), threads=torch.get_num_threads(), environment=dict(os.environ),
        signals=[signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        logging=(logger.level, list(logger.handlers)), warnings=list(warnings.filters),
        attention=torch.backends.cuda.cudnn_sdp_enabled(), python=random.getstate(),
        numpy=np.random.get_state()[1].tolist(), torch=torch.get_rng_state().tolist(),
    )

def changed():
    return [name for name, value in state().items() if value != before[name]]

for name in ("GOMP_SPINCOUNT", "ONEDNN_PRIMITIVE_CACHE_CAPACITY"):
    os.environ.pop(name, None)
before = state()
ASRTask.train(sys.argv[1:])
ASRTask.main(cmd=sys.argv[1:])
print(changed())
ASRTask.main()
print(changed())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_only_a_command_changes_its_process(tones, tmp_path):
    words = train_words(tones, tmp_path, "--max_steps", 1)[2:]
    outcome = run_process(sys.executable, "-c", UNTOUCHED, *words).check()
    assert outcome.out.splitlines() == ["[]", "['allocator', 'environment']"]
    assert outcome.err.count("Wrote") == 3


@pytest.mark.parametrize(("encoder", "kernels"), [("conformer", "4096"), ("whisper", "256"), ("wav2vec2", "256")])
def test_many_kernels_are_kept_only_for_an_encoder_whose_shapes_recur(monkeypatch, encoder, kernels):
    monkeypatch.setattr(os, "environ", {})
    ASRTask.tune_for_model(ASRTask.parse_args(["--encoder", encoder]))
    assert os.environ["ONEDNN_PRIMITIVE_CACHE_CAPACITY"] == kernels
