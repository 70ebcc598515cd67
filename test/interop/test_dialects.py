import sys

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from helpers import data_flags, read_log, run, run_process

ESPNET = """
encoder: conformer
encoder_conf: {output_size: 16, linear_units: 24, num_blocks: 2, positional_dropout_rate: 0.2, macaron_style: true}
decoder: transformer
decoder_conf: {linear_units: 24, num_blocks: 1, self_attention_dropout_rate: 0.1, src_attention_dropout_rate: 0.1}
model_conf: {ctc_weight: 0.3, lsm_weight: 0.1, length_normalized_loss: false}
batch_type: numel
batch_bins: 160000
accum_grad: 2
max_epoch: 1
patience: none
use_wandb: false
init: xavier_uniform
best_model_criterion: [[valid, acc, max]]
keep_nbest_models: 3
optim: adam
optim_conf: {lr: 0.002}
scheduler: warmuplr
scheduler_conf: {warmup_steps: 100}
specaug: specaug
specaug_conf: {time_warp_window: 5, freq_mask_width_range: [0, 27], time_mask_width_ratio_range: [0., 0.05]}
"""
FUNASR = """
model: SANM
model_conf: {ctc_weight: 0.0, lsm_weight: 0.1}
encoder: SANMEncoder
encoder_conf: {output_size: 16, linear_units: 24, num_blocks: 2, input_layer: pe, kernel_size: 7, sanm_shfit: 2}
decoder: none
decoder_conf: {att_layer_num: 1}
frontend: WavFrontend
frontend_conf: {n_mels: 20, lfr_m: 7, lfr_n: 6}
specaug: SpecAugLFR
specaug_conf: {apply_time_warp: false, lfr_rate: 6, time_mask_width_range: [0, 3]}
train_conf: {max_epoch: 1, best_model_criterion: [[valid, acc, max]]}
dataset_conf:
  batch_type: length
  batch_size: 1000
  preprocessor_speech: SpeechPreprocessSpeedPerturb
  preprocessor_speech_conf: {speed_perturb: [0.9, 1.1]}
"""


@pytest.fixture
def command(tmp_path):
    def words(dialect, text, *flags):
        (tmp_path / "theirs.yaml").write_text(text)
        return ["train", "asr", "--config_dialect", dialect, "--config", tmp_path / "theirs.yaml", *flags]

    return words


def printed(words):
    return yaml.safe_load(run(*words, "--print_config").check().out)


def holds(config, **expected):
    return {key: config[key] for key in expected} == expected


def test_an_espnet_command_trains_and_says_what_it_did(command, tones, tmp_path):
    flags = ["--output_dir", tmp_path / "exp", "--token_type", "char", "--ngpu", 0, "--use_tensorboard", "false"]
    for split in ("train", "valid"):
        for entry in ("wav.scp,speech,sound", "text,text,text"):
            flags += [f"--{split}_data_path_and_name_and_type", f"{tones}/{split}/{entry}"]
    log = run(*command("espnet", ESPNET, *flags)).check().err
    assert all(f"{key}: no effect" in log for key in ("init", "ngpu", "positional_dropout_rate", "time_warp_mode"))
    assert "acc" in read_log(tmp_path / "exp", "valid")[0]
    assert len(run("transcribe", "--model", tmp_path / "exp", tones / "valid").check().out.splitlines()) == 8


def test_a_funasr_config_trains_without_a_decoder(command, tones, tmp_path):
    log = run(*command("funasr", FUNASR, *data_flags(tones, tmp_path / "exp"))).check().err
    assert "CTC ALONE" in log and "ranked only by the validation's error rate" in log
    config = yaml.safe_load((tmp_path / "exp/config.yaml").read_text())
    assert holds(config, decoder=None, batch_seconds=10, speed_perturb=[0.9, 1.1], grad_clip=10, normalize="global_mvn")
    assert holds(config["encoder_conf"], memory_kernel=7, memory_shift=2)
    assert holds(config["frontend_conf"], window="hamming", stack_frames=7, stack_stride=6)


def test_their_defaults_apply(command):
    config = printed(["train", "asr", "--config_dialect", "espnet"])
    assert holds(config, encoder="rnn", optim="adadelta", scheduler=None, specaug=None, normalize="utterance_mvn")
    assert holds(config, max_epoch=40, batch_size=20, keep_nbest_models=10, token_type="bpe", cleaner=None)
    assert holds(config["frontend_conf"], hop_length=128, win_length=512)
    config = printed(command("espnet", ESPNET))
    assert holds(config["encoder_conf"], positions="relative_legacy", cnn_module_kernel=31, subsampling_channels=16)
    assert holds(config["specaug_conf"], max_freq_mask_width=26, max_time_mask_ratio=0.05, num_time_mask=2)
    assert holds(config, best_model_criterion="acc:max", accum_grad=2, keep_nbest_models=3, patience=None)
    assert printed(command("funasr", "max_epoch: 3"))["encoder"] == "rnn"


def test_the_command_line_wins_and_the_printed_config_is_ours(command, tmp_path):
    flags = ["--encoder_conf", "rel_pos_type=latest", "--batch_bins=32000", "--max_epoch", 7, "--max_steps", 5]
    config = printed(command("espnet", ESPNET, *flags, "--decoder", "none"))
    assert holds(config, batch_bins=32000, max_epoch=7, max_steps=5, decoder=None)
    assert holds(config["encoder_conf"], positions="relative", num_blocks=2)
    (tmp_path / "ours.yaml").write_text(yaml.dump(config))
    assert printed(["train", "asr", "--config", tmp_path / "ours.yaml"]) == config


def test_espnets_batch_is_over_all_ranks_and_funasrs_is_each_ranks(command, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "4")
    assert printed(command("espnet", ESPNET))["batch_bins"] == 160000
    assert printed(command("funasr", FUNASR))["batch_seconds"] == 40


def test_noams_rate_is_espnets(command):
    import torch
    from espnet2.schedulers.noam_lr import NoamLR

    from framework.train.schedulers import InverseSquareRoot

    optimizer = torch.optim.SGD([torch.zeros(1)], lr=10.0)
    theirs = NoamLR(optimizer, model_size=256, warmup_steps=4)
    text = "{optim_conf: {lr: 10.0}, scheduler: noamlr, scheduler_conf: {model_size: 256, warmup_steps: 4}}"
    peak = printed(command("espnet", text))["optim_conf"]["lr"]
    for step in range(1, 9):
        assert peak * InverseSquareRoot(100, 4)(step) == pytest.approx(theirs.get_last_lr()[0])
        optimizer.step()
        theirs.step()


def test_chunks_are_read_as_funasr_cuts_them(command):
    conf = "{input_layer: pe_online, chunk_size: [20, 15], stride: [10, 8], pad_left: [5, 0]}"
    config = printed(command("funasr", f"{{encoder: sanm_chunk_opt, encoder_conf: {conf}}}"))
    assert holds(config["encoder_conf"], chunk_size=10, history=10, look_ahead=5)


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        (["--encoder_conf", "macaron_stile=true"], "Did you mean 'macaron_style'"),
        (["--encoder_conf", "normalize_before=false"], "encoder_conf.normalize_before: False is not supported"),
        (["--encoder_conf", "num_blocks=many"], "encoder_conf.num_blocks must be int"),
        (["--encoder_conf", "selfattention_layer_type=selfattn"], "same kind"),
        (["--encoder", "longformer"], "encoder: longformer is not supported"),
        (["--decoder", "rnn"], "decoder: rnn is not supported. These are: transformer, transducer. To train"),
        (["--decoder", "transducer"], "decoder_conf.linear_units is unknown"),
        (["--scheduler", "reducelronplateau"], "These are: warmuplr, noamlr, none"),
        (["--batch_bins", "0"], "above 0"),
        (["--max_stepz", "3"], "Did you mean 'max_steps'"),
        (["--grad_noise", "true"], "grad_noise"),
        (["--train_data_path_and_name_and_type", "a/feats.scp,speech,kaldi_ark"], "DIR/wav.scp,speech,sound"),
    ],
)
def test_refusals(command, flags, phrase):
    run(*command("espnet", ESPNET, *flags, "--print_config")).refused(phrase)


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.data(), st.sampled_from([("espnet", ESPNET), ("funasr", FUNASR)]))
def test_a_wrong_value_anywhere_is_read_or_refused_without_a_crash(command, data, example):
    config = section = yaml.safe_load(example[1])
    while isinstance(section[key := data.draw(st.sampled_from(list(section)))], dict) and data.draw(st.integers(0, 4)):
        section = section[key]
    section[key] = data.draw(st.sampled_from([None, "", "x", 0, -1, 2.5, True, [], [[]], [1, "a"], {"a": 1}]))
    outcome = run(*command(example[0], yaml.dump(config), "--print_config"))
    assert outcome.status in (0, 2), outcome.err


def test_an_empty_config_does_not_train_their_default_model(command):
    run(*command("espnet", "# nothing\n", "--print_config")).refused("holds no settings")


def test_a_foreign_config_runs_no_code_and_needs_its_dialect(command, tmp_path):
    run(*command("espnet", "import_module: os")).refused("import_module is unknown")
    run(*command("espnet", "allow_pipes: true")).refused("allow_pipes is unknown")
    command("espnet", ESPNET)
    run("train", "asr", "--config", tmp_path / "theirs.yaml").refused("init", "--config_dialect")


def test_translating_needs_no_torch(command):
    words = [str(word) for word in command("funasr", FUNASR)[2:]]
    code = (
        f"import sys; from framework.tasks import ASRTask; ASRTask.parse_args({words}); print('torch' in sys.modules)"
    )
    assert run_process(sys.executable, "-c", code).check().out == "False\n"
