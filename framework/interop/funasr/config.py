"""FunASR's configs: version 1's, with ``train_conf`` and ``dataset_conf``, and the flat ones before it."""

import os

from framework.interop.dialects.encoders import translate_encoder
from framework.interop.dialects.features import translate_features, translate_specaug
from framework.interop.dialects.section import Flags, Section
from framework.interop.dialects.training import translate_criterion, translate_loop, translate_optimizer
from framework.interop.espnet.config import translate_batches, translate_run
from framework.interop.funasr.families import translate_family

_SOURCE_UNIT_SECONDS = 0.01  # of source_len in version 1's data lists
_S3PRL_FRAME_SECONDS = 0.02


def translate_model(config: Section, is_flat: bool) -> Flags:
    """The flags that rebuild a model, and its SpecAugment."""
    ours, interctc_layers = translate_encoder(config)
    if "frontend" not in config and "frontend_conf" not in config:
        stack = {"lfr_m": 7, "lfr_n": 6} if ours["encoder"].startswith(("sanm", "sensevoice")) else {}
        config.unread |= {"frontend": "wav_frontend", "frontend_conf": stack}
        config.note(
            "frontend", f"none is named, so it is the filter bank of their recipes{' in 7/6 stacks' * bool(stack)}"
        )
    ours |= translate_features(config, "utterance_mvn" if is_flat else None)
    return ours | translate_family(config, interctc_layers, is_flat) | translate_specaug(config, ours)


def translate(config: Section) -> Flags:
    is_flat = not any(key in config for key in ("train_conf", "dataset", "tokenizer"))
    ours = translate_model(config, is_flat) | translate_run(config, "char") | _tokenizer(config)
    if is_flat:
        ours |= translate_optimizer(config, "adadelta", None) | translate_loop(config, max_epoch=40, grad_clip=5.0)
        ours |= translate_criterion(config, bool(ours["decoder"]))
    else:
        ours |= translate_optimizer(config, "adam", "warmuplr") | _train_conf(config, bool(ours["decoder"]))

    for key in ("train_data_set_list", "valid_data_set_list"):
        if config.take(key, None):
            config.refuse(key, "Give the folders with wav.scp and text as --train_data and --valid_data.")
    config.choose("dataset", "AudioDataset", ("AudioDataset", "SenseVoiceCTCDataset"))
    config.ignore("there is one loader, for data of any size", "dataset_type")
    conf = config.section("dataset_conf")
    loader_keys = ("index_ds", "batch_sampler", "buffer_size", "sort_size", "shuffle_conf", "data_names", "data_types")
    conf.ignore("clips of like length go together, in a new order each epoch", *loader_keys, shuffle=True)
    conf.ignore("there is one loader, for data of any size", "data_split_num", "retry", "sos", "eos", "IndexDSJsonl")
    if (workers := conf.take("num_workers", None)) is not None:
        ours["num_workers"] = workers
    ours |= _flat_batches(config, conf, _frame_seconds(ours), ours["sample_rate"]) if is_flat else _batches(conf)
    return ours | _speeds(conf)


def _train_conf(config: Section, has_decoder: bool) -> Flags:
    conf = config.section("train_conf")
    averaged = conf.take("avg_nbest_model", 10)
    conf.ignore("as many are kept as avg_nbest_model averages", keep_nbest_models=averaged)
    conf.ignore(
        "ranks come from torchrun", "find_unused_parameters", "unused_parameters", "use_deepspeed", "deepspeed_config"
    )
    ours = translate_loop(conf, max_epoch=100, grad_clip=10.0) | translate_criterion(conf, has_decoder)
    if conf.choose("avg_keep_nbest_models_type", "acc", ("acc", "loss")) == "loss":
        ours["best_model_criterion"] = "loss"
    for name in ("fp16", "bf16"):
        if conf.take(f"use_{name}", False):
            ours["precision"] = name
    intervals = {"valid_interval": "validate_interval", "save_interval": "save_checkpoint_interval"}
    ours |= {flag: steps for flag, key in intervals.items() if (steps := conf.take(key, -1)) > 0}
    return ours | {"keep_nbest_models": averaged}


def _tokenizer(config: Section) -> Flags:
    """The flags that differ from those of ``translate_run``."""
    tokenizer = config.choose("tokenizer", None, ("CharTokenizer", "SentencepiecesTokenizer", None))
    conf = config.section("tokenizer_conf")
    conf.require(unk_symbol="<unk>")
    conf.ignore("the text is cut by --token_type", "split_with_space", "seg_dict", "seg_dict_file")
    config.ignore("the text is cut by --token_type", "split_with_space", "seg_dict_file")
    config.note("tokenizer", "the text is cleaned, and spaces are tokens; --language zh drops those between Hanzi")
    ours = {key: path for key in ("token_list", "bpemodel") if (path := conf.take(key, None, str | None))}
    return ours | ({"token_type": "bpe"} if tokenizer == "SentencepiecesTokenizer" else {})


def _frame_seconds(ours: Flags) -> float:
    if ours["frontend"] == "layer_sum":
        return _S3PRL_FRAME_SECONDS
    conf = ours["frontend_conf"]
    is_kaldi = ours["frontend"] == "kaldi_fbank"
    seconds = conf["hop_ms"] * conf["stack_stride"] / 1000 if is_kaldi else conf["hop_length"] / ours["sample_rate"]
    return max(seconds, 1e-6)  # the front end itself refuses a hop of 0


def _batches(conf: Section) -> Flags:
    limits = ("min_token_length", "min_source_length", "min_target_length", "max_target_length")
    conf.ignore("see --min_duration and --max_duration", *limits)
    longest = min(conf.take("max_token_length", 2200), conf.take("max_source_length", 2048)) * _SOURCE_UNIT_SECONDS
    conf.note("max_token_length", f"read with max_source_length as --max_duration {longest:g}; tokens do not count")
    return _rank_batches(conf, _SOURCE_UNIT_SECONDS) | {"max_duration": round(longest, 3)}


def _flat_batches(config: Section, conf: Section, frame_seconds: float, sample_rate: int) -> Flags:
    conf.ignore("see --min_duration and --max_duration", "filter_conf")
    if "batch_conf" not in conf:
        return translate_batches(config, frame_seconds * sample_rate)
    config.ignore("dataset_conf.batch_conf sets the batches", "batch_type", "batch_bins", "batch_size")
    return _rank_batches(conf.section("batch_conf"), frame_seconds)


def _rank_batches(conf: Section, unit_seconds: float) -> Flags:
    """FunASR's batch_size is each rank's."""
    ranks = int(os.environ.get("WORLD_SIZE", "1"))
    kind, size = conf.choose("batch_type", "example", ("example", "length", "token")), conf.take("batch_size", 1)
    if kind == "example":
        flag, limit, how = "batch_size", size * ranks, f"{size} for each rank, times {ranks}"
    else:
        flag, limit = "batch_seconds", round(size * unit_seconds * ranks, 3)
        how = f"{size:,} frames of {unit_seconds * 1000:g} ms for each rank, times {ranks}; tokens do not count"
    conf.note("batch_size", f"read as --{flag} {limit:g}, over all ranks together: {how}")
    return {"batch_size": None, "batch_seconds": None} | {flag: limit}


def _speeds(conf: Section) -> Flags:
    perturbs = conf.choose("preprocessor_speech", None, ("SpeechPreprocessSpeedPerturb", None))
    source = conf.section("preprocessor_speech_conf") if perturbs else conf
    return {"speed_perturb": source.take("speed_perturb", [], list[float] | None) or []}
