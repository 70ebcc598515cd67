"""Small data, and ways to run the commands."""

import contextlib
import io
import json
import multiprocessing
import os
import socket
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile
import torch

from framework import UserError
from framework.cli.main import main
from framework.train.frozen import with_frozen_weights

ROOT = Path(__file__).parents[1]
RATE = 16000
PITCHES = {"a": 400, "b": 900, "c": 1700, " ": 3000}
LETTER_SECONDS = 0.2
TINY = [
    *("--encoder_conf", "{output_size: 32, linear_units: 48, num_blocks: 2, subsampling_channels: 4}"),
    *("--frontend_conf", "n_mels=20", "--batch_size", "4", "--use_tensorboard", "false", "--device", "cpu"),
    *("--precision", "fp32"),  # so that processors with and without bf16 train the same models
]
TINY_WAV2VEC2 = dict(
    output_size=32,
    attention_heads=2,
    linear_units=48,
    num_blocks=2,
    conv_channels=[16] * 7,
    position_kernel=16,
    position_groups=4,
)


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    def check(self):
        assert self.status == 0, self.err
        return self

    def refused(self, *phrases, status=2):
        assert self.status == status and "Traceback" not in self.err, self.err
        assert all(phrase in self.err for phrase in phrases), self.err
        return self

    def json(self):
        return [json.loads(line) for line in self.out.splitlines()]


def run(*words):
    """Run `speechtask ...` in this process."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            main([str(word) for word in words])
            status = 0
        except SystemExit as stop:
            status = stop.code
    return Outcome(status, out.getvalue(), err.getvalue())


def run_process(*words, **options):
    done = subprocess.run([str(word) for word in words], capture_output=True, text=True, timeout=600, **options)
    return Outcome(done.returncode, done.stdout, done.stderr)


def eventually(condition):
    """Wait for another thread or process to make it true."""
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def torchrun(*words, ranks=2):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc_per_node", ranks, "--local_addr", "127.0.0.1"]
    return run_process(*launcher, "--rdzv_backend", "c10d", "--rdzv_endpoint", "127.0.0.1:0", *words)


def on_ranks(size, work):
    """Call a function as each of some ranks. They are forked, which is far quicker than torchrun's start."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def be_rank(rank):
        os.environ.update(RANK=str(rank), WORLD_SIZE=str(size), MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
        work()

    ranks = [multiprocessing.get_context("fork").Process(target=be_rank, args=[rank]) for rank in range(size)]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join(300)
        rank.kill()
    assert [rank.exitcode for rank in ranks] == [0] * size


def data_flags(data, exp):
    return ["--train_data", data / "train", "--valid_data", data / "valid", "--output_dir", exp]


def train_words(data, exp, *flags):
    return [str(word) for word in ("train", "asr", *data_flags(data, exp), *TINY, *flags)]


def train(data, exp, *flags):
    return run(*train_words(data, exp, *flags))


def tone_speech(text, seed=0, rate=RATE):
    """Each letter is a beep that fills the middle of its 0.2 s, over faint noise."""
    time = np.arange(int(LETTER_SECONDS * rate)) / rate
    envelope = np.sin(np.pi * np.clip((time - 0.04) / 0.12, 0, 1))
    beeps = [0.3 * envelope * np.sin(2 * np.pi * PITCHES.get(letter, 0) * time) for letter in text]
    samples = np.concatenate(beeps)
    return (samples + 0.002 * np.random.default_rng(seed).standard_normal(len(samples))).astype(np.float32)


def tone_text(random, words):
    return " ".join("".join(random.choice(list("abc"), random.integers(1, 4))) for _ in range(words))


def assert_covers(aligned, spikes):
    """Each aligned word covers the frames at which the model writes it, and those of no other word."""
    for word, own in zip(aligned, spikes, strict=True):
        inside = [spike for spike in spikes if word["start"] < spike["end"] and spike["start"] < word["end"]]
        assert word["start"] <= own["start"] and own["end"] <= word["end"]
        assert all(spike["start"] == own["start"] for spike in inside)


def write_wav(path, samples, rate=RATE, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, rate, **options)
    return path


def run_doc_example(page, phrase, replacements):
    """Run the Python example in a page of docs/ that holds this phrase, and return what it prints."""
    examples = (part.partition("```")[0] for part in (ROOT / "docs" / page).read_text("utf-8").split("```python\n")[1:])
    (code,) = (example for example in examples if phrase in example)
    for old, new in replacements.items():
        code = code.replace(old, str(new))
    with contextlib.redirect_stdout(io.StringIO()) as out:
        exec(code, {"__name__": "__main__"})
    return out.getvalue()


def write_files(folder, **files):
    """Keyword names are file names, with `wav_scp` for wav.scp."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name.replace("wav_scp", "wav.scp")).write_bytes(content.encode())
    return folder


def write_tone_data(folder, count, seed):
    random = np.random.default_rng(seed)
    texts = {f"s{seed}_{index:03d}": tone_text(random, random.integers(1, 4)) for index in range(count)}
    for index, (uid, text) in enumerate(texts.items()):
        pauses = "." * random.integers(3), "." * random.integers(3)
        write_wav(folder / f"{uid}.wav", tone_speech(text.join(pauses), index))
    return write_files(
        folder,
        wav_scp="".join(f"{uid} {uid}.wav\n" for uid in texts),
        text="".join(f"{uid} {text}\n" for uid, text in texts.items()),
    )


WHISPER_SHAPES = {
    "multilingual": {},
    "english_only": dict(languages=()),
    "turbo": dict(num_mel_bins=128, encoder_layers=2, decoder_layers=1, languages=("en", "yue")),
    "untied": dict(tie_word_embeddings=False, decoder_attention_heads=3),
}


def whisper_features(model, clips):
    import transformers

    seconds = model.config.max_source_positions // 50
    extractor = transformers.WhisperFeatureExtractor(model.config.num_mel_bins, chunk_length=seconds)
    return extractor(clips, sampling_rate=RATE, return_tensors="pt").input_features


def write_whisper(folder, languages=("en", "zh", "fa"), seed=0, **shape):
    """A Whisper of transformers with random weights, byte tokens and a few merges. With no languages, English-only."""
    import tokenizers
    import transformers

    merges = [("Ġ", "a"), ("Ġ", "b"), ("Ġ", "c"), ("Ġa", "b")]
    pieces = [*sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)]
    names = ["endoftext", "startoftranscript", *languages, "translate", "transcribe", "startofprev", "nospeech"]
    controls = {f"<|{name}|>": len(pieces) + rank for rank, name in enumerate([*names, "notimestamps"])}
    end, size = len(pieces), len(pieces) + len(controls) + 10
    ids = dict(pad_token_id=end, bos_token_id=end, eos_token_id=end, decoder_start_token_id=end + 1)
    ids |= dict(suppress_tokens=[3, 5, *range(end + 1, size)], begin_suppress_tokens=[7, end])
    small = dict(d_model=24, encoder_layers=1, decoder_layers=2, encoder_ffn_dim=32, decoder_ffn_dim=40, init_std=0.3)
    small |= dict(max_source_positions=150, max_target_positions=40)
    torch.manual_seed(seed)
    config = transformers.WhisperConfig(**small | shape, **ids, vocab_size=size)
    model = transformers.WhisperForConditionalGeneration(config).eval()
    ids |= dict(is_multilingual=bool(languages), no_timestamps_token_id=controls["<|notimestamps|>"])
    if languages:
        ids["lang_to_id"] = {f"<|{code}|>": controls[f"<|{code}|>"] for code in languages}
        ids["task_to_id"] = {task: controls[f"<|{task}|>"] for task in ("translate", "transcribe")}
    model.generation_config = transformers.GenerationConfig(**ids, max_length=config.max_target_positions)
    model.save_pretrained(folder)
    (folder / "vocab.json").write_text(json.dumps({piece: index for index, piece in enumerate(pieces)}))
    (folder / "added_tokens.json").write_text(json.dumps(controls))
    (folder / "merges.txt").write_text("#version: 0.2\n" + "".join(f"{a} {b}\n" for a, b in merges), "utf-8")
    return model


def last_checkpoint(exp):
    path = sorted((exp / "checkpoints").glob("step_*.pt"))[-1]
    content = torch.load(path, weights_only=True)
    return content | {"model": with_frozen_weights(content["model"], path)}


def read_log(exp, phase):
    records = [json.loads(line) for line in (exp / "log.jsonl").read_text().splitlines()]
    return [record for record in records if record["phase"] == phase]


def assert_same_weights(first, second, tolerance=0.0):
    torch.testing.assert_close(first, second, rtol=0, atol=tolerance)


def peak_megabytes(code):
    """The peak resident memory of a fresh interpreter that runs some code."""
    report = "\nprint([line.split()[1] for line in open('/proc/self/status') if line.startswith('VmHWM')][0])"
    return int(run_process(sys.executable, "-c", code + report).check().out.split()[-1]) / 1024


def assert_same_with_gradients(ours, expected, inputs):
    probe = torch.randn_like(expected)
    torch.testing.assert_close(*((out, torch.autograd.grad(out, inputs, probe)) for out in (ours, expected)))


def mandarin_as_the_page_shows(text):
    """Each word with its syllable and the others that pass, or "refused"."""
    from framework.text.mandarin import Mandarin

    try:
        words = Mandarin().read(text)
    except UserError:
        return "refused"
    return [
        [w.written, *([w.units[0].token, sorted(w.units[0].also_right), w.units[0].is_erhua] if w.units else [])]
        for w in words
    ]
