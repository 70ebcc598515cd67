"""The peers' side: their own models in a lean loop, with length-sorted batches, SDPA and a fused optimiser."""

import itertools
import json
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import soundfile
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from tools.benchmarks.works import BEAM, LETTERS, MASKS, RATE, TRANSDUCER, Clip, Setting

Rounds = Iterator[Callable[[], list[str] | None]]
Batch = dict[str, Tensor]
_IDS = {" " if letter == "<space>" else letter: index for index, letter in enumerate(LETTERS)}


def read_clips(clips: list[Clip]) -> list[np.ndarray]:
    return [soundfile.read(clip.path, dtype="float32")[0] for clip in clips]


def padded(rows: list[Any], name: str, padding: int) -> Batch:
    tensors = [torch.as_tensor(row) for row in rows]
    return {name: pad_sequence(tensors, True, padding), f"{name}_lengths": torch.tensor(list(map(len, tensors)))}


def _labels(clips: list[Clip], padding: int) -> Batch:
    return padded([[_IDS[letter] for letter in clip.text] for clip in clips], "text", padding)


def training(
    setting: Setting,
    model: nn.Module,
    collate: Callable[[list[Clip]], Batch],
    loss: Callable[[Batch], Tensor],
    lr: float = 1e-5,
) -> Rounds:
    work, on_gpu = setting.work, setting.device == "cuda"
    model.to(setting.device).train()
    parameters = [p for p in model.parameters() if p.requires_grad]
    optimizer = torch.optim.AdamW(parameters, lr=lr, fused=True)
    plan = [range(start, start + work.batch_size) for start in range(0, len(setting.clips), work.batch_size)]
    steps = work.epochs * len(plan)
    # Only a training that is scored needs a schedule.
    schedule = _linear_schedule(optimizer, steps) if work.is_scored_training else None
    clips: Any = setting.clips
    options: dict[str, Any] = dict(num_workers=setting.workers, pin_memory=on_gpu, batch_sampler=itertools.cycle(plan))
    batches = iter(torch.utils.data.DataLoader(clips, collate_fn=collate, **options))

    def train() -> None:
        for batch in itertools.islice(batches, steps):
            with torch.autocast(setting.device, torch.bfloat16, enabled=on_gpu or setting.bf16):
                value = loss({key: tensor.to(setting.device, non_blocking=True) for key, tensor in batch.items()})
            value.sum().backward()
            nn.utils.clip_grad_norm_(parameters, 5.0)
            optimizer.step()
            optimizer.zero_grad()
            if schedule:
                schedule.step()

    yield train


def _linear_schedule(optimizer: torch.optim.Optimizer, steps: int) -> Any:
    from transformers import get_linear_schedule_with_warmup

    return get_linear_schedule_with_warmup(optimizer, steps // 10, steps)


def espnet_model(
    shape: dict[str, Any], specaug: nn.Module | None, encoder_class: Any = None, is_transducer: bool = False
) -> Any:
    from espnet2.asr.ctc import CTC
    from espnet2.asr.encoder.conformer_encoder import ConformerEncoder
    from espnet2.asr.espnet_model import ESPnetASRModel
    from espnet2.asr.frontend.default import DefaultFrontend
    from espnet2.layers.utterance_mvn import UtteranceMVN

    encoder_class = encoder_class or partial(ConformerEncoder, macaron_style=True)
    encoder = encoder_class(80, **shape, rel_pos_type="latest")
    decoder, joint = _espnet_transducer(encoder.output_size()) if is_transducer else (None, None)
    return ESPnetASRModel(
        *(len(LETTERS), LETTERS, DefaultFrontend(win_length=400, hop_length=160), specaug),
        *(UtteranceMVN(norm_vars=True), None, encoder, None, decoder, CTC(len(LETTERS), encoder.output_size()), joint),
        ctc_weight=TRANSDUCER["ctc_weight"] if is_transducer else 1.0,
    )


def _espnet_transducer(encoder_size: int) -> tuple[nn.Module, nn.Module]:
    from espnet2.asr.decoder.transducer_decoder import TransducerDecoder
    from espnet2.asr_transducer.joint_network import JointNetwork
    from torchaudio.transforms import RNNTLoss

    # ESPnet's own choice has to be compiled by hand. torchaudio's is the same loss, also in C++.
    package: Any = SimpleNamespace(RNNTLoss=lambda blank, fastemit_lambda: RNNTLoss(blank))
    sys.modules.setdefault("warprnnt_pytorch", package)
    size, rate = TRANSDUCER["predictor_size"], TRANSDUCER["embedding_dropout_rate"]
    decoder = TransducerDecoder(len(LETTERS), hidden_size=size, dropout=0.1, dropout_embed=rate)
    return decoder, JointNetwork(len(LETTERS), encoder_size, size, TRANSDUCER["joint_size"])


def espnet_batch(clips: list[Clip]) -> Batch:
    return padded(read_clips(clips), "speech", 0) | _labels(clips, -1)


def espnet(setting: Setting, encoder_class: Any = None, is_transducer: bool = False) -> Rounds:
    from espnet2.asr.specaug.specaug import SpecAug

    masks = dict(num_freq_mask=MASKS["count"], freq_mask_width_range=(0, MASKS["bands"]))
    masks |= dict(num_time_mask=MASKS["count"], time_mask_width_range=(0, MASKS["frames"]))
    model = espnet_model(setting.work.shape, SpecAug(False, **masks), encoder_class, is_transducer)
    return training(setting, model, espnet_batch, lambda batch: model(**batch)[0])


def transducer(setting: Setting) -> Rounds:
    return espnet(setting, is_transducer=True)


def e_branchformer(setting: Setting) -> Rounds:
    from espnet2.asr.encoder.e_branchformer_encoder import EBranchformerEncoder

    return espnet(setting, EBranchformerEncoder)


def funasr(setting: Setting) -> Rounds:
    from funasr.frontends.wav_frontend import WavFrontend
    from funasr.models.ctc.ctc import CTC
    from funasr.models.sanm.encoder import SANMEncoder
    from funasr.models.specaug.specaug import SpecAugLFR

    frontend = WavFrontend(lfr_m=7, lfr_n=6)
    specaug = SpecAugLFR(apply_time_warp=False, lfr_rate=7, time_mask_width_range=(0, 12))
    encoder = SANMEncoder(560, **setting.work.shape, input_layer="pe")
    ctc = CTC(len(LETTERS), encoder.output_size())

    def collate(clips: list[Clip]) -> Batch:
        features, lengths = frontend(*padded(read_clips(clips), "speech", 0).values())
        return dict(features=features, lengths=lengths) | _labels(clips, -1)

    def loss(batch: Batch) -> Tensor:
        frames, lengths, _ = encoder(*specaug(batch["features"], batch["lengths"]))
        return ctc(frames, lengths, batch["text"], batch["text_lengths"])

    return training(setting, nn.ModuleList([specaug, encoder, ctc]), collate, loss)


def _wav2vec2(setting: Setting, model_class: str) -> tuple[Any, Callable[[list[Clip]], Batch]]:
    import transformers

    settings: dict[str, Any] = setting.work.shape | dict(vocab_size=len(LETTERS), attn_implementation="sdpa")
    config = transformers.Wav2Vec2Config(**settings)
    # Their advice is to give Base models no attention mask, which is also quicker.
    extractor = transformers.Wav2Vec2FeatureExtractor(return_attention_mask=config.feat_extract_norm == "layer")
    model = getattr(transformers, model_class)(config)
    return model, lambda clips: dict(
        extractor(read_clips(clips), sampling_rate=RATE, padding=True, return_tensors="pt")
    )


def finetune(setting: Setting) -> Rounds:
    model, inputs = _wav2vec2(setting, "Wav2Vec2ForCTC")
    model.freeze_feature_encoder()
    return training(
        setting,
        model,
        lambda clips: inputs(clips) | {"labels": _labels(clips, -100)["text"]},
        lambda b: model(**b).loss,
    )


def pretrain(setting: Setting) -> Rounds:
    from transformers.models.wav2vec2.modeling_wav2vec2 import _compute_mask_indices, _sample_negative_indices

    model, inputs = _wav2vec2(setting, "Wav2Vec2ForPreTraining")

    def collate(clips: list[Clip]) -> Batch:
        batch = inputs(clips)
        shape = len(clips), int(model._get_feat_extract_output_lengths(batch["input_values"].shape[1]))
        mask = _compute_mask_indices(shape, 0.65, 10, min_masks=2)
        negatives = torch.from_numpy(_sample_negative_indices(shape, model.config.num_negatives, mask)).long()
        return batch | dict(mask_time_indices=torch.from_numpy(mask), sampled_negative_indices=negatives)

    return training(setting, model, collate, lambda batch: model(**batch).loss)


def transcribe(setting: Setting) -> Rounds:
    """One clip at a time: on a CPU that is their quickest, and the only way that padding changes no transcript."""
    import transformers

    processor = transformers.AutoProcessor.from_pretrained(setting.peer_model)
    model = transformers.AutoModelForCTC.from_pretrained(setting.peer_model, attn_implementation="sdpa").eval()

    @torch.inference_mode()
    def text_of(clip: Clip) -> str:
        logits = model(**processor(read_clips([clip])[0], sampling_rate=RATE, return_tensors="pt")).logits
        return processor.decode(logits[0].argmax(dim=-1))

    yield lambda: [text_of(clip) for clip in setting.clips]


def beam(setting: Setting) -> Rounds:
    from pyctcdecode import build_ctcdecoder

    tokens = json.loads(Path(setting.folder, "tokens.json").read_text())
    decoder = build_ctcdecoder([{"<blank>": "", "<space>": " "}.get(token, token) for token in tokens])
    emissions = [np.load(f"{clip.path}.npy") for clip in setting.clips]
    yield lambda: [decoder.decode(frames, beam_width=BEAM) for frames in emissions]
