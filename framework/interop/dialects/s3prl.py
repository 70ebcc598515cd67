"""ESPnet's ``s3prl`` front end, for the upstream models that Hugging Face has a copy of."""

from framework.interop.dialects.section import Flags, Section
from framework.interop.dialects.training import listed

_UPSTREAMS = {
    "hubert": "facebook/hubert-base-ls960",
    "hubert_base": "facebook/hubert-base-ls960",
    "hubert_large_ll60k": "facebook/hubert-large-ll60k",
    "wavlm": "microsoft/wavlm-base-plus",
    "wavlm_base": "microsoft/wavlm-base",
    "wavlm_base_plus": "microsoft/wavlm-base-plus",
    "wavlm_large": "microsoft/wavlm-large",
    "wav2vec2": "facebook/wav2vec2-base",
    "wav2vec2_base_960": "facebook/wav2vec2-base",
    "wav2vec2_large_960": "facebook/wav2vec2-large",
    "wav2vec2_large_ll60k": "facebook/wav2vec2-large-lv60",
    "wav2vec2_large_lv60_cv_swbd_fsh": "facebook/wav2vec2-large-robust",
    "xlsr_53": "facebook/wav2vec2-large-xlsr-53",
    "xls_r_300m": "facebook/wav2vec2-xls-r-300m",
    "xls_r_1b": "facebook/wav2vec2-xls-r-1b",
    "xls_r_2b": "facebook/wav2vec2-xls-r-2b",
}
# These name their model in path_or_url. Of fairseq's own files, only MMS's are known by their address.
_CUSTOM_UPSTREAMS = ("hf_hubert_custom", "hf_wav2vec2_custom")
_URL_UPSTREAMS = ("wav2vec2_url", "wav2vec2_custom")
_URLS = {
    f"https://dl.fbaipublicfiles.com/mms/pretraining/base_{size}.pt": f"facebook/mms-{size}" for size in ("300m", "1b")
}
_FROZEN_PART = "frontend.upstream"


def translate_s3prl(conf: Section, config: Section) -> Flags:
    """The conf of ``layer_sum``, from their ``frontend_conf`` and the whole config's ``freeze_param``."""
    conf.ignore("models are kept in Hugging Face's cache", "download_dir")
    upstream = conf.section("frontend_conf")
    upstream.require(tile_factor=1, extra_conf=None)
    model = _model(upstream)
    layer, sums_all = conf.take("layer", -1), conf.take("multilayer_feature", False)
    frozen = listed(config.take("freeze_param", [], str | list[str] | None))
    config.unread["freeze_param"] = [part for part in frozen if part != _FROZEN_PART]
    trainable = not {_FROZEN_PART, "frontend"} & set(frozen)
    upstream.note("upstream", f"read as {model}, which " + ("is trained too" if trainable else "runs without dropout"))
    return {
        "model": model,
        "layers": [] if sums_all and layer == -1 else [layer],
        "normalize_layers": upstream.take("normalize", False),
        "trainable": trainable,
    }


def _model(conf: Section) -> str:
    name = conf.choose("upstream", None, (*_UPSTREAMS, *_CUSTOM_UPSTREAMS, *_URL_UPSTREAMS))
    path = conf.take("path_or_url", None, str | None)
    if name in _UPSTREAMS and path is None:
        return _UPSTREAMS[name]
    if name in _CUSTOM_UPSTREAMS and path:
        return path
    if name in _URL_UPSTREAMS and path in _URLS:
        return _URLS[path]
    return conf.refuse(
        f"path_or_url: {path}", f"Give a Hugging Face name or folder there, with upstream: {_CUSTOM_UPSTREAMS[1]}."
    )
