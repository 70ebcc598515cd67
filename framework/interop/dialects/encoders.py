"""Their encoders. FunASR began as a fork of ESPnet2, so both have the same keys and defaults."""

from collections.abc import Callable

from framework.interop.dialects.section import Flags, Section

TENSORFLOW_KEYS = ("tf2torch_tensor_name_prefix_torch", "tf2torch_tensor_name_prefix_tf")
_DATA2VEC_PRETRAINING_KEYS = """dropout_features mask_prob mask_length mask_selection mask_other no_mask_overlap
    mask_min_space require_same_masks mask_dropout mask_channel_length mask_channel_prob mask_channel_before
    mask_channel_selection mask_channel_other no_mask_channel_overlap mask_channel_min_space average_top_k_layers
    layer_norm_target_layer instance_norm_target_layer instance_norm_targets layer_norm_targets batch_norm_target_layer
    group_norm_target_layer ema_decay ema_end_decay ema_anneal_end_step ema_transformer_only ema_layers_only
    min_target_var min_pred_var loss_beta loss_scale"""


def translate_encoder(config: Section) -> tuple[Flags, list[int]]:
    """Our flags, and the layers whose output has a CTC loss of its own."""
    name = config.choose("encoder", "rnn", _NAMES)
    conf = config.section("encoder_conf")
    layers = conf.take("interctc_layer_idx", [], list[int] | None) or []
    conf.require(interctc_use_conditioning=False)
    if name.startswith("sanm"):
        layers = [layer + 1 for layer in layers]  # FunASR does not count its first layer
    return {"encoder": name.removeprefix("multiconv_"), "encoder_conf": _TRANSLATORS[name](conf)}, layers


def attention_sizes(conf: Section) -> Flags:
    """What their attention encoders and their decoder share."""
    ours = conf.take_all(attention_heads=4, linear_units=2048, num_blocks=6, dropout_rate=0.1)
    conf.ignore("dropout_rate is used there too", positional_dropout_rate=ours["dropout_rate"])
    conf.ignore("PyTorch chooses the attention kernel", "use_flash_attn")
    conf.require(normalize_before=True, concat_after=False, qk_norm=False)
    return ours


def _attention_encoder(conf: Section) -> Flags:
    conf.require(positionwise_layer_type="linear")
    conf.ignore("the layer that it sets is not in use", "positionwise_conv_kernel_size", "padding_idx")
    return attention_sizes(conf) | conf.take_all(output_size=256, attention_dropout_rate=0.0)


def _subsampling_encoder(conf: Section) -> Flags:
    ours = _attention_encoder(conf) | conf.take_all(layer_drop_rate=0.0)
    input_layer = conf.choose("input_layer", "conv2d", ("conv2d", "conv2d2", "conv2d6", "conv2d8"))
    return ours | {"input_layer": input_layer, "subsampling_channels": ours["output_size"], "classic": True}


def _transformer(conf: Section) -> Flags:
    conf.require(pos_enc_layer_type="abs_pos")
    return _subsampling_encoder(conf)


def _positions(conf: Section, attention_key: str, default_version: str) -> str:
    conf.require(zero_triu=False, max_pos_emb_len=5000)
    relative = conf.choose("rel_pos_type", default_version, {"legacy": "relative_legacy", "latest": "relative"})
    kinds = {"rel_pos": relative, "legacy_rel_pos": "relative_legacy", "abs_pos": "absolute"}
    positions = conf.choose("pos_enc_layer_type", "rel_pos", kinds)
    kinds = {"rel_selfattn": relative, "legacy_rel_selfattn": "relative_legacy", "selfattn": "absolute"}
    if conf.choose(attention_key, "rel_selfattn", kinds) != positions:
        conf.refuse(attention_key, "It must be of the same kind as pos_enc_layer_type.")
    return positions


def _conformer(conf: Section) -> Flags:
    conf.require(activation_type="swish", use_cnn_module=True, ctc_trim=False)
    positions = _positions(conf, "selfattention_layer_type", "legacy")
    ours = _subsampling_encoder(conf) | conf.take_all(macaron_style=False, cnn_module_kernel=31)
    if rates := conf.take("stochastic_depth_rate", 0.0, float | list[float]):
        ours["stochastic_depth_rate"] = rates
    return ours | {"positions": positions, "cnn_module_norm": "batch"}


def _multiconv_conformer(conf: Section) -> Flags:
    conf.require(multicgmlp_type="concat_fusion", use_linear_after_conv=False, gate_activation="identity")
    conf.ignore("multicgmlp_type is concat_fusion", "multicgmlp_use_non_linear")
    kernels = str(conf.take("multicgmlp_kernel_sizes", "7,15,23,31", int | str))
    if not all(kernel.strip().isdecimal() for kernel in kernels.split(",")):
        conf.refuse(f"multicgmlp_kernel_sizes: {kernels}", "Write it as 7,15,23,31.")
    ours = _conformer(conf) | conf.take_all(cgmlp_linear_units=2048)
    ours["cnn_module_kernel"] = conf.take("multicgmlp_merge_conv_kernel", 31)
    return ours | {"cgmlp_kernels": [int(kernel) for kernel in kernels.split(",")]}


def _two_branches(conf: Section) -> Flags:
    conf.require(use_linear_after_conv=False, gate_activation="identity")
    ours = conf.take_all(num_blocks=12, cgmlp_linear_units=2048, cgmlp_conv_kernel=31)
    return _subsampling_encoder(conf) | ours | {"positions": _positions(conf, "attention_layer_type", "latest")}


def _branchformer(conf: Section) -> Flags:
    conf.require(use_attn=True, use_cgmlp=True, merge_method="concat")
    conf.ignore("merge_method is concat", cgmlp_weight=0.5, attn_branch_drop_rate=0.0)
    conf.ignore("layer_drop_rate is the nearest that there is", stochastic_depth_rate=0.0)
    return {key: value for key, value in _two_branches(conf).items() if key != "linear_units"}


def _e_branchformer(conf: Section) -> Flags:
    conf.require(ffn_activation_type="swish")
    conf.ignore("see --gradient_checkpointing", "gradient_checkpoint_layers")
    return _two_branches(conf) | conf.take_all(use_ffn=False, macaron_ffn=False, merge_conv_kernel=3)


def _sanm(conf: Section) -> Flags:
    conf.choose("input_layer", "conv2d", ("pe", "pe_online"))
    conf.require(selfattention_layer_type="sanm", pos_enc_class="SinusoidalPositionEncoder", lora_list=None)
    conf.ignore("it names TensorFlow weights", *TENSORFLOW_KEYS)
    shift = conf.take("sanm_shfit", conf.take("sanm_shift", 0))  # some versions spell it right
    return _attention_encoder(conf) | {"memory_kernel": conf.take("kernel_size", 11), "memory_shift": shift}


def _sanm_chunks(conf: Section) -> Flags:
    defaults = {"chunk_size": 16, "stride": 10, "pad_left": 0, "encoder_att_look_back_factor": 1}
    span, stride, left, look_back = (_first(conf, key, default) for key, default in defaults.items())
    ours = {"chunk_size": stride, "history": max(left, look_back * stride), "look_ahead": span - stride - left}
    conf.ignore("no decoder runs on chunks", "decoder_att_look_back_factor")
    conf.note(
        ", ".join(defaults),
        f"the first of each gives chunks of {stride} frames that see {ours['history']} before and "
        f"{ours['look_ahead']} after. No absolute positions are added, so FunASR's weights need fine-tuning.",
    )
    return _sanm(conf) | ours


def _sensevoice(conf: Section) -> Flags:
    conf.unread["input_layer"] = "pe"  # their class has no other, whatever it is told
    conf.ignore("nor has it any in FunASR", stochastic_depth_rate=0.0)
    return _sanm(conf) | conf.take_all(tp_blocks=0)


def _data2vec(conf: Section) -> Flags:
    conf.choose("extractor_mode", None, ["layer_norm"])
    conf.require(conv_feature_layers="[(512,2,2)] + [(512,2,2)]", layer_type="transformer", activation_fn="gelu")
    conf.ignore("it is for pretraining, and FunASR too fine-tunes without it", *_DATA2VEC_PRETRAINING_KEYS.split())
    conf.ignore("lengths have no such limits", "max_positions", "required_seq_len_multiple")
    if (gradient_share := conf.take("feature_grad_mult", 1.0)) not in (0, 1):
        conf.refuse(f"feature_grad_mult: {gradient_share}", "Only 0 and 1 are; see --lr_scale.")
    depth, span = conf.take("pos_conv_depth", 1), conf.take("conv_pos", 128)
    return {
        "output_size": conf.take("encoder_embed_dim", 768),
        "attention_heads": conf.take("encoder_attention_heads", 12),
        "linear_units": conf.take("encoder_ffn_embed_dim", 3072),
        "num_blocks": conf.take("encoder_layers", 12),
        "normalize_before": conf.take("layer_norm_first", False),
        "position_layers": depth,
        "position_kernel": max(3, span // depth) if depth > 1 else span,
        "position_groups": conf.take("conv_pos_groups", 16),
        "dropout_rate": conf.take("dropout", 0.1),
        "attention_dropout_rate": conf.take("attention_dropout", 0.1),
        "activation_dropout_rate": conf.take("activation_dropout", 0.0),
        "projection_dropout_rate": conf.take("dropout_input", 0.0),
        "layer_drop_rate": conf.take("encoder_layerdrop", 0.0),
        "freeze_feature_encoder": gradient_share == 0,
    }


def _first(conf: Section, key: str, default: int) -> int:
    value = conf.take(key, default, int | list[int])
    return next(iter(value), default) if isinstance(value, list) else value


def _rnn(conf: Section) -> Flags:
    conf.require(use_projection=True)
    conf.note("use_projection", "each projection is followed by a layer norm, where theirs has tanh")
    layers = conf.take("num_layers", 4)
    return conf.take_all(rnn_type="lstm", bidirectional=True, hidden_size=320, output_size=320) | {
        "num_blocks": layers,
        "subsample": (conf.take("subsample", [2, 2, 1, 1], list[int] | None) or [])[:layers],
        "dropout_rate": conf.take("dropout", 0.0),
    }


_TRANSLATORS: dict[str, Callable[[Section], Flags]] = {
    "conformer": _conformer,
    "multiconv_conformer": _multiconv_conformer,
    "e_branchformer": _e_branchformer,
    "branchformer": _branchformer,
    "transformer": _transformer,
    "rnn": _rnn,
    "sanm": _sanm,
    "sanm_chunk_opt": _sanm_chunks,
    "sensevoice": _sensevoice,
    "data2vec_encoder": _data2vec,
}
_NAMES = {name: name for name in _TRANSLATORS} | {
    "ConformerEncoder": "conformer",
    "EBranchformerEncoder": "e_branchformer",
    "BranchformerEncoder": "branchformer",
    "TransformerEncoder": "transformer",
    "SANMEncoder": "sanm",
    "SenseVoiceEncoderSmall": "sensevoice",
    "SANMEncoderChunkOpt": "sanm_chunk_opt",
}
