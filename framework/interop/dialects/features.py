"""Their front ends, normalisation and SpecAugment."""

import re
from typing import Any

from framework.interop.dialects.s3prl import translate_s3prl
from framework.interop.dialects.section import Flags, Section

_FRONTENDS = dict.fromkeys(("default", "DefaultFrontend", "EspnetFrontend"), "log_mel") | {"s3prl": "layer_sum"}
_FRONTENDS |= dict.fromkeys(("wav_frontend", "WavFrontend", "wav_frontend_online", "WavFrontendOnline"), "kaldi_fbank")
_NORMALIZERS = {"global_mvn": "global_mvn", "GlobalMVN": "global_mvn", None: None}
_NORMALIZERS |= {"utterance_mvn": "utterance_mvn", "UtteranceMVN": "utterance_mvn"}
_OWN_STATISTICS = "the statistics come with the initial weights, or else from the training data"


def translate_features(config: Section, default_normalizer: str | None) -> Flags:
    if config.take("input_size", None) is not None:
        config.note("input_size", "no effect; features are always computed from the audio, by the front end")
    name, conf = config.choose("frontend", "default", _FRONTENDS), config.section("frontend_conf")
    ours = {"sample_rate": _sample_rate(conf), "frontend": name}
    if name == "layer_sum":
        ours["frontend_conf"] = translate_s3prl(conf, config)
    else:
        ours["frontend_conf"] = _log_mel(conf) if name == "log_mel" else _kaldi_fbank(conf)

    normalizer, conf = config.choose("normalize", default_normalizer, _NORMALIZERS), config.section("normalize_conf")
    conf.require(norm_means=True)
    conf.ignore(_OWN_STATISTICS, "stats_file")
    if normalizer == "utterance_mvn":
        ours["normalize_conf"] = conf.take_all(norm_vars=False) | {"eps": max(conf.take("eps", 0.0) ** 2, 1e-30)}
    elif normalizer == "global_mvn":
        ours["normalize_conf"] = conf.take_all(norm_vars=True)
        conf.ignore("a band's deviation has a floor of its own", "eps")
    elif name == "kaldi_fbank":
        normalizer = "global_mvn"
        config.note("normalize", f"global_mvn stands in for the cmvn_file of FunASR's recipes; {_OWN_STATISTICS}")
    return ours | {"normalize": normalizer}


def translate_preencoder(config: Section) -> Flags:
    if config.choose("preencoder", None, ("linear", None)) is None:
        return {}
    conf = config.section("preencoder_conf")
    conf.take("input_size", None)  # it follows from the front end
    if rate := conf.take("dropout", 0.0):
        conf.note("dropout", "it acts after the layer; theirs acts before it")
    ours = {"output_size": conf.take("output_size", 0), "dropout_rate": rate}
    return {"preencoder": "linear", "preencoder_conf": ours}


def _sample_rate(conf: Section) -> int:
    rate = conf.take("fs", 16000, int | str)
    if not (match := re.fullmatch(r"([1-9]\d{0,5}(?:\.\d+)?)(k?)", str(rate).lower())):
        conf.refuse(f"fs: {rate}", "Give a rate such as 16000 or 16k.")
    return round(float(match[1]) * (1000 if match[2] else 1))


def _log_mel(conf: Section) -> Flags:
    conf.require(window="hann", center=True, normalized=False, onesided=True, htk=False, apply_stft=True)
    enhancement = conf.take("frontend_conf", None, dict[str, Any] | None) or {}
    if enhancement.get("use_wpe") or enhancement.get("use_beamformer"):
        conf.refuse("frontend_conf", "There is no dereverberation or beamformer.")
    ours = conf.take_all(n_fft=512, hop_length=128, n_mels=80, fmax=None)
    ours["win_length"] = conf.take("win_length", None) or ours["n_fft"]
    return ours | {"fmin": conf.take("fmin", None) or 0.0, "floor": 1e-10, "classic": True}


def _kaldi_fbank(conf: Section) -> Flags:
    conf.require(snip_edges=True, upsacle_samples=True, filter_length_min=-1, filter_length_max=-1)
    conf.ignore(_OWN_STATISTICS, "cmvn_file")
    ours = conf.take_all(window="hamming", n_mels=80, dither=1.0)
    if ours["dither"]:
        conf.note("dither", "the noise's mean power is added, not the noise, so that results repeat")
    ours |= {"window_ms": conf.take("frame_length", 25.0), "hop_ms": conf.take("frame_shift", 10.0)}
    return ours | {"stack_frames": conf.take("lfr_m", 1), "stack_stride": conf.take("lfr_n", 1)}


def translate_specaug(config: Section, features: Flags) -> Flags:
    kinds = {"specaug": False, "specaug_lfr": True, "SpecAugLFR": True, None: None}
    if (is_stacked := config.choose("specaug", None, kinds)) is None:
        config.ignore("specaug is not set", "specaug_conf")
        return {"specaug": None}
    conf = config.section("specaug_conf")
    conf.require(replace_with_zero=True)
    ours = conf.take_all(time_warp_window=5, num_freq_mask=2, num_time_mask=2)
    for step, key in zip(("time_warp", "freq_mask", "time_mask"), list(ours), strict=True):
        ours[key] *= conf.take(f"apply_{step}", True)
    if conf.take("time_warp_mode", "bicubic") != "bilinear" and ours["time_warp_window"]:
        conf.note("time_warp_mode", "no effect; the warp interpolates linearly")

    # Their ranges leave out the upper end.
    ours["max_freq_mask_width"] = (_upper_end(conf, "freq_mask_width_range") or 20) - 1
    width, ratio = _upper_end(conf, "time_mask_width_range"), _upper_end(conf, "time_mask_width_ratio_range")
    if ours["num_time_mask"] and (width is None) == (ratio is None):
        conf.refuse("apply_time_mask", "It needs one of time_mask_width_range and time_mask_width_ratio_range.")
    ours |= {"max_time_mask_ratio": ratio or 0.0} if width is None else {"max_time_mask_width": width - 1}
    if is_stacked:
        ours["stack_frames"] = features["frontend_conf"].get("stack_frames", 1)
        conf.ignore("the same bands are masked in each frame that the front end stacks", "lfr_rate")
    if features["frontend"] in ("log_mel", "layer_sum") and features["normalize"]:
        config.note("specaug", "masks are set after normalising, to the mean; theirs are zeros set before it")
    return {"specaug": "specaug", "specaug_conf": ours}


def _upper_end(conf: Section, key: str) -> float | None:
    value = conf.take(key, None, float | tuple[float, float] | None)
    if isinstance(value, tuple) and value[0]:
        conf.note(key, "its lower end has no effect; widths start at 0")
    return value[1] if isinstance(value, tuple) else value
