"""What `speechtask align` is timed against: wav2vec2 under transformers, and torchaudio's forced_align.

The audio, at 16 kHz, goes through the model in pieces of 30 s with no overlap. It prints each word's start and end.
"""

import re
import sys
from pathlib import Path

import soundfile
import torch
import torchaudio
import transformers

MODEL, RATE, FRAME = "facebook/wav2vec2-base-960h", 16000, 320
PIECE, RECEPTIVE_FIELD = 30 * RATE, 400

if __name__ == "__main__":
    audio_path, text_path = sys.argv[1:]
    processor = transformers.AutoProcessor.from_pretrained(MODEL)
    model = transformers.AutoModelForCTC.from_pretrained(MODEL, attn_implementation="sdpa").eval()
    samples, _ = soundfile.read(audio_path, dtype="float32")
    starts = range(0, len(samples) - RECEPTIVE_FIELD, PIECE)
    pieces = (samples[start : start + PIECE + RECEPTIVE_FIELD - FRAME] for start in starts)
    with torch.inference_mode():
        logits = [model(**processor(piece, sampling_rate=RATE, return_tensors="pt")).logits for piece in pieces]
    words = re.findall("[A-Z']+", Path(text_path).read_text(encoding="utf-8").upper())
    tokens = torch.tensor([processor.tokenizer(" ".join(words)).input_ids])
    path, scores = torchaudio.functional.forced_align(torch.cat(logits, dim=1).log_softmax(dim=2), tokens)
    spans, first = torchaudio.functional.merge_tokens(path[0], scores[0]), 0
    for word in words:
        print(word, spans[first].start * FRAME / RATE, spans[first + len(word) - 1].end * FRAME / RATE)
        first += len(word) + 1
