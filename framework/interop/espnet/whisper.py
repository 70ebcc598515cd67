"""ESPnet's configs for fine-tuning Whisper, which become ``--pretrained``."""

from framework.interop.dialects.features import translate_specaug
from framework.interop.dialects.section import Flags, Section

_SIZES = ("tiny", "base", "small", "medium")
_MODELS = {name: name for size in _SIZES for name in (size, f"{size}.en")}
_MODELS |= {name: name for name in ("large-v2", "large-v3", "large-v3-turbo")}
_MODELS |= {"large-v1": "large", "large": "large-v3", "turbo": "large-v3-turbo"}  # the hub's "large" is the first


def is_whisper(config: Section) -> bool:
    return config.unread.get("encoder") == config.unread.get("decoder") == "whisper"


def translate_whisper(config: Section) -> Flags:
    """The flags for the model, its language and any LoRA. The pretrained model supplies the rest."""
    config.require(encoder="whisper", decoder="whisper", model="espnet", preencoder=None, postencoder=None)
    config.ignore("Whisper has features of its own", "frontend", "frontend_conf", "input_size", "normalize")
    config.ignore("Whisper has tokens of its own, and learns the text as it is written", "token_type", "cleaner")
    encoder, decoder = config.section("encoder_conf"), config.section("decoder_conf")
    name = encoder.choose("whisper_model", "small", _MODELS)
    if decoder.choose("whisper_model", "small", _MODELS) != name:
        decoder.refuse("whisper_model", "It must be the same as the encoder's.")
    for conf in (encoder, decoder):
        conf.ignore("models are kept in Hugging Face's cache", "download_dir")
        conf.ignore("the published model's rate is used", dropout_rate=0.0)
    encoder.unread["specaug"] = "specaug" if encoder.take("use_specaug", False) else None
    ours = {"pretrained": f"openai/whisper-{name}", "regularization_warmup": 0}
    ours |= translate_specaug(encoder, {"frontend": "whisper"}) | _language(config) | _lora(config)
    config.note("encoder", f"read as --pretrained {ours['pretrained']}, with its defaults for what is not set here")

    model = config.section("model_conf")
    if (ctc_weight := model.take("ctc_weight", 0.5)) != 0:
        model.refuse(f"ctc_weight: {ctc_weight}", "Whisper's decoder trains without a CTC layer, so it must be 0.")
    model.ignore("the tokenizer has the special tokens", "sym_sos", "sym_eos")
    model.ignore("Whisper's loss is always a mean over the tokens", length_normalized_loss=True)
    model.ignore("there is no such stage", "extract_feats_in_collect_stats")
    settings = {"pad_input": encoder.take("do_pad_trim", False), "freeze_embedding": "lora_rank" in ours}
    return ours | {"model_conf": settings | model.take_all(lsm_weight=0.0)}


def _language(config: Section) -> Flags:
    conf = config.section("preprocessor_conf")
    conf.require(whisper_task="transcribe")
    language = conf.take("whisper_language", conf.take("tokenizer_language", None, str | None), str | None)
    return {"language": language} if language else {}


def _lora(config: Section) -> Flags:
    """Older versions have ``use_lora`` and ``lora_conf``."""
    is_older = config.take("use_lora", False)
    if not (config.take("use_adapter", False) or is_older):
        return {}
    config.require(adapter="lora")
    conf = config.section("lora_conf" if is_older else "adapter_conf")
    reason = "every dense layer is adapted, with an alpha of 32 and no dropout"
    conf.ignore(reason, "target_modules", alpha=32, dropout_rate=0.0, bias_type="none")
    return {"lora_rank": conf.take("rank", 8)}
