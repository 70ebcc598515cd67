"""The config of ``espnet2.bin.asr_train``."""

import math
from typing import Any

from framework.interop.dialects.encoders import translate_encoder
from framework.interop.dialects.features import translate_features, translate_preencoder, translate_specaug
from framework.interop.dialects.outputs import translate_outputs
from framework.interop.dialects.section import Flags, Section
from framework.interop.dialects.training import (
    listed,
    translate_criterion,
    translate_data,
    translate_loop,
    translate_optimizer,
)
from framework.interop.espnet.whisper import is_whisper, translate_whisper

TOKEN_TYPES = ("bpe", "char", "word")
_RECIPE_TEXT_FOLD_LENGTH = 150  # tokens, as asr.sh passes it
_WITHOUT_EFFECT = {
    "ranks come from torchrun, and kernels from PyTorch": """ngpu distributed dist_backend dist_init_method
        dist_world_size dist_rank local_rank dist_master_addr dist_master_port dist_launcher multiprocessing_distributed
        unused_parameters sharded_ddp use_deepspeed deepspeed_config gradient_as_bucket_view ddp_comm_hook
        cudnn_enabled cudnn_benchmark cudnn_deterministic use_tf32 detect_anomaly""",
    "it is about ESPnet's own logs and files": """config print_config required version log_level num_att_plot
        use_matplotlib create_graph_in_tensorboard wandb_id wandb_entity wandb_name wandb_model_log_interval
        save_strategy nbest_averaging_interval write_collected_feats""",
    "lengths are measured, and all batches are made alike": """train_shape_file valid_shape_file valid_batch_type
        valid_batch_size valid_batch_bins valid_iterator_type sort_in_batch sort_batch shuffle_within_batch
        drop_last_iter multiple_iterator min_batch_size max_batch_size max_cache_size max_cache_fd
        valid_max_cache_size allow_variable_data_keys allow_multi_rates""",
    "the feature that it sets is not in use": """chunk_length chunk_shift_ratio num_cache_chunks chunk_default_fs
        chunk_excluded_key_prefixes chunk_max_abs_length chunk_discard_short_samples category_sample_size
        upsampling_factor category_upsampling_factor dataset_upsampling_factor dataset_scaling_factor adapter
        adapter_conf lora_conf save_lora_only short_noise_thres""",
    "biases and norms never decay": "exclude_weight_decay exclude_weight_decay_conf",
    "weights start from PyTorch's defaults": "init",
}


def translate_model(config: Section) -> Flags:
    """The flags that rebuild a model."""
    encoder, interctc_layers = translate_encoder(config)
    ours = translate_features(config, "utterance_mvn") | translate_preencoder(config)
    return ours | encoder | translate_outputs(config, interctc_layers)


def translate(config: Section) -> Flags:
    if is_whisper(config):
        ours = translate_whisper(config) | _training(config, has_decoder=True)
        del ours["token_type"]  # beside --pretrained, it would ask for a new CTC layer
        return ours
    if "normalize" not in config:
        config.note("normalize", "utterance_mvn is ESPnet's default; its asr.sh passes --normalize global_mvn")
    ours = translate_model(config)
    return ours | translate_specaug(config, ours) | _training(config, bool(ours["decoder"])) | {"cleaner": None}


def _training(config: Section, has_decoder: bool) -> Flags:
    ours = translate_optimizer(config, "adadelta", None) | _loop(config) | translate_criterion(config, has_decoder)
    return ours | translate_batches(config) | _augmentation(config) | translate_run(config, "bpe")


def translate_run(config: Section, token_type: str) -> Flags:
    """Data, text, initial weights and the machinery, where FunASR's older configs are the same."""
    config.require(iterator_type="sequence", collect_stats=False, dry_run=False, no_forward_run=False)
    config.require(train_dtype="float32", use_adapter=False, use_lora=False, multi_task_dataset=False)
    config.require(use_preprocessor=True, preprocessor="default", preprocessor_conf={}, aux_ctc_tasks=[])
    config.require(cleaner=None, g2p=None, use_lang_prompt=False, use_nlp_prompt=False, pretrain_path=None)
    config.ignore("a weight of another shape is an error; leave it out with EXCLUDE", ignore_init_mismatch=False)
    for reason, keys in _WITHOUT_EFFECT.items():
        config.ignore(reason, *keys.split())

    ours = translate_data(config)
    ours["token_type"] = config.choose("token_type", token_type, TOKEN_TYPES)
    ours["precision"] = "auto" if config.take("use_amp", False) else "fp32"
    if isinstance(config.unread.get("token_list"), list):
        config.ignore("give the list as a file, or it is built from the text", "token_list")
    same = "output_dir seed num_workers token_list bpemodel non_linguistic_symbols wandb_project"
    given = {key: config.take(key, None, str | int | None) for key in same.split()}
    given |= {key: config.take(key, None, str | bool | None) for key in ("use_tensorboard", "use_wandb")}
    ours |= {key: value for key, value in given.items() if value is not None}
    return ours | {key: listed(config.take(key, [], str | list[str] | None)) for key in ("init_param", "freeze_param")}


def translate_batches(config: Section, unit_samples: float = 1) -> Flags:
    """``unit_samples``: the audio in one unit of their lengths."""
    kinds = {name: name for name in ("numel", "length", "folded", "sorted")} | {"unsorted": "sorted"}
    kind = config.choose("batch_type", "folded", kinds)
    ours = {"batch_type": kind}
    if kind in ("numel", "length"):
        ours["batch_bins"] = round(config.take("batch_bins", 1_000_000) * unit_samples)
    else:
        ours["batch_size"] = config.take("batch_size", 20)
    if kind == "folded" and (folds := listed(config.take("fold_length", None, int | list[int] | None))):
        if min(folds) < 1:
            config.refuse(f"fold_length: {folds}", "Lengths must be above 0.")
        speech, text, *_ = *folds, _RECIPE_TEXT_FOLD_LENGTH
        ours["fold_length"] = [math.ceil(speech * unit_samples), text]
    config.ignore(f"batch_type is {kind}", "batch_size", "batch_bins", "fold_length")
    return ours


def _loop(config: Section) -> Flags:
    batches = config.take("num_iters_per_epoch", None, int | None)
    ours = translate_loop(config, max_epoch=40, grad_clip=5.0)
    if batches is None:
        return ours
    if batches < 1:
        config.refuse(f"num_iters_per_epoch: {batches}", "It must be above 0.")
    # An epoch of a fixed number of batches is only the time between two validations.
    steps = max(batches // max(ours["accum_grad"], 1), 1)
    total = steps * ours["max_epoch"]
    config.note("num_iters_per_epoch", f"read with max_epoch as --valid_interval {steps} --max_steps {total}")
    return ours | {"valid_interval": steps, "max_steps": total, "max_epoch": None}


def _augmentation(config: Section) -> Flags:
    config.require(speech_volume_normalize=None)
    ours: dict[str, Any] = config.take_all(rir_scp=None, rir_apply_prob=1.0, noise_scp=None, noise_apply_prob=1.0)
    text = config.take("noise_db_range", "13_15", str | int)
    try:
        ratios = [float(ratio) for ratio in str(text).split("_")]
    except ValueError:
        config.refuse(f"noise_db_range: {text}", "Write it as 13_15.")
    return ours | {"noise_db_range": [ratios[0], ratios[-1]]}
