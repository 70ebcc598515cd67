"""What is timed. Both sides read this file, so it imports neither."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

RATE = 16000
ENGLISH_MODEL = "facebook/wav2vec2-base-960h"
WHISPER, WHISPER_LR = "openai/whisper-base", 1e-4
TUNED = "--tuned_model"  # stands for the model that this flag names
BEAM = 32
LONGEST_TRAINING_CLIP = 15  # seconds; our pretraining would crop a longer one, and the peer's would not
LETTERS = ["<blank>", "<unk>", "<space>", "'", *"abcdefghijklmnopqrstuvwxyz", "<sos/eos>"]
# Two bands of up to 27 and two stretches of up to 40 frames, with no warping.
MASKS = dict(count=2, bands=27, frames=40)

CONFORMER_9M = dict(output_size=144, attention_heads=4, linear_units=576, num_blocks=16, cnn_module_kernel=15)
CONFORMER_46M = dict(output_size=256, attention_heads=4, linear_units=2048, num_blocks=17, cnn_module_kernel=15)
E_BRANCHFORMER_9M: dict[str, Any] = dict(output_size=144, linear_units=576, cgmlp_linear_units=576, num_blocks=14)
E_BRANCHFORMER_9M |= dict(use_ffn=True, macaron_ffn=True, merge_conv_kernel=31, attention_dropout_rate=0.1)
# The encoder of ESPnet's LibriSpeech-100 recipe.
E_BRANCHFORMER_25M = E_BRANCHFORMER_9M | dict(output_size=256, num_blocks=12)
E_BRANCHFORMER_25M |= dict(linear_units=1024, cgmlp_linear_units=1024)
# The predictor and the joint network of ESPnet's LibriSpeech-100 recipe, with its auxiliary CTC loss.
TRANSDUCER: dict[str, Any] = dict(predictor_size=256, joint_size=320, embedding_dropout_rate=0.2, ctc_weight=0.3)
SANM_9M = dict(output_size=256, attention_heads=4, linear_units=1024, num_blocks=11, attention_dropout_rate=0.1)
# Wav2Vec2Config's keys. Layer drop would make one round's work differ from another's.
BASE: dict[str, Any] = dict(layerdrop=0.0)
XLSR_300M = BASE | dict(hidden_size=1024, num_hidden_layers=24, num_attention_heads=16, intermediate_size=4096)
XLSR_300M |= dict(feat_extract_norm="layer", do_stable_layer_norm=True, conv_bias=True)


@dataclass(frozen=True)
class Work:
    title: str
    peer: str
    ours: str  # the name of a function in ours.py
    theirs: str  # of one in peers.py, or MODULE.NAME
    shape: dict[str, Any] = field(default_factory=dict)
    batches: int = 0  # of training data in an epoch; 0 for work on the test data
    batch_size: int = 16
    epochs: int = 1  # in a round
    data: str = ""  # the flag that names its speech, if not --train_data or --test_data
    timed_every: int = 1  # one clip in this many is timed; all count towards the error rates
    model: str = ENGLISH_MODEL
    export: str = ""  # "fp32" or "int8", where our side runs an ONNX export

    @property
    def data_flag(self) -> str:
        return self.data or ("train_data" if self.batches else "test_data")

    @property
    def is_whisper(self) -> bool:
        return self.model in (WHISPER, TUNED)

    @property
    def is_scored_training(self) -> bool:
        """It trains once, and then the result transcribes the test clips."""
        return self.is_whisper and self.batches > 0


def _whisper(title: str, peer: str, theirs: str, **settings: Any) -> Work:
    settings = {"ours": "transcribe", "model": WHISPER} | settings
    return Work(title, peer, theirs=f"whisper_peers.{theirs}", **settings)


_LONG: dict[str, Any] = dict(data="long_audio")
_CLIPS: dict[str, Any] = dict(peer="faster-whisper int8", theirs="faster_whisper_clips", export="int8", timed_every=4)
# `tools/benchmark whisper` runs these.
WHISPER_WORKS = {
    "whisper_long": _whisper("whisper-base, long audio, fp32", "transformers", "transformers_long", **_LONG),
    "whisper_long_int8": _whisper(
        "long audio, int8", "faster-whisper int8, batched", "faster_whisper_batched", export="int8", **_LONG
    ),
    "whisper_clips": _whisper("a folder of clips, int8", **_CLIPS),
    "whisper_tuned": _whisper("a fine-tune on its short clips, int8", model=TUNED, data="tune_data", **_CLIPS),
    "whisper_tuning": _whisper(
        "fine-tuning on such clips",
        "transformers",
        "transformers_tuning",
        ours="whisper_tuning",
        data="tune_data",
        batches=32,
        batch_size=4,
    ),
}

WORKS = {
    "cpu": {
        "conformer": Work(
            "train a 9M Conformer-CTC, same architecture", "ESPnet", "classic", "espnet", CONFORMER_9M, 3
        ),
        "e_branchformer": Work(
            "train a 9M E-Branchformer-CTC, same architecture",
            "ESPnet",
            "e_branchformer",
            "e_branchformer",
            E_BRANCHFORMER_9M,
            3,
        ),
        "e_branchformer_25m": Work(
            "the same in LibriSpeech-100's shape, 25M",
            "ESPnet",
            "e_branchformer",
            "e_branchformer",
            E_BRANCHFORMER_25M,
            2,
        ),
        "transducer": Work(
            "train a 9M Conformer transducer, same architecture", "ESPnet", "transducer", "transducer", CONFORMER_9M, 3
        ),
        "sanm": Work("train a 9M SANM", "FunASR", "sanm", "funasr", SANM_9M, 5),
        "finetune": Work(
            "fine-tune wav2vec2-base, CNN frozen, three epochs", "transformers", "finetune", "finetune", BASE, 1, 16, 3
        ),
        "pretrain": Work("pretrain wav2vec2-base", "transformers", "pretrain", "pretrain", BASE, 1, 8),
        "transcribe": Work(
            "transcribe with wav2vec2-base-960h, fp32", "transformers", "transcribe", "transcribe", timed_every=4
        ),
        "int8": Work("the same, int8", "transformers fp32", "transcribe", "transcribe", timed_every=4, export="int8"),
        "paraformer": Work(
            "transcribe with Paraformer-large's shape, fp32", "FunASR", "paraformer", "paraformer.funasr", timed_every=4
        ),
        "beam": Work(f"CTC beam search, beam {BEAM}", "pyctcdecode", "beam", "beam"),
        **WHISPER_WORKS,
    },
    # Four epochs, so that what the workers have read ahead while the other side ran is a small part of a round.
    "cuda": {
        "xlsr": Work("fine-tune XLS-R 300M's shape", "transformers", "finetune", "finetune", XLSR_300M, 12, 32, 4),
        "pretrain": Work("pretrain wav2vec2 Base", "transformers", "pretrain", "pretrain", BASE, 12, 32, 4),
        "conformer": Work(
            "train a 46M Conformer-CTC, same architecture", "ESPnet", "classic", "espnet", CONFORMER_46M, 12, 64, 4
        ),
    },
}


class Clip(NamedTuple):
    path: str  # 16 kHz FLAC
    text: str
    seconds: float


@dataclass
class Setting:
    """What one side needs to do a work."""

    work: Work
    clips: list[Clip]  # from the shortest to the longest, but in random order for scored training
    device: str
    folder: str  # for files that it makes
    compile: bool
    our_model: str = ""  # a name or a folder
    peer_model: str = ""
    language: str = "en"
    test_clips: list[Clip] = field(default_factory=list)  # for scored training
    bf16: bool = False  # whether that runs in it on a CPU

    @property
    def workers(self) -> int:
        return 4 if self.device == "cuda" else 0


@dataclass
class Contest:
    """What both sides learn from and are tested on, when the time to an accuracy is measured."""

    train: list[Clip]
    valid: list[Clip]
    test: list[Clip]
    peer_minutes: float  # of CPU time

    @classmethod
    def read(cls, path: Path) -> "Contest":
        fields = json.loads(path.read_text())
        train, valid, test = ([Clip(*clip) for clip in fields[name]] for name in ("train", "valid", "test"))
        return cls(train, valid, test, fields["peer_minutes"])
