"""The peer of `start`: a plain transformers script, which takes a Whisper model's name and a 16 kHz file."""

import sys

import soundfile
from transformers import WhisperForConditionalGeneration, WhisperProcessor

if __name__ == "__main__":
    name, path = sys.argv[1:]
    # As on our side, a cached model is used without asking the hub.
    processor = WhisperProcessor.from_pretrained(name, local_files_only=True)
    model = WhisperForConditionalGeneration.from_pretrained(name, local_files_only=True)
    samples, rate = soundfile.read(path, dtype="float32")
    tokens = model.generate(**processor(samples, sampling_rate=rate, return_tensors="pt"))
    print(processor.batch_decode(tokens, skip_special_tokens=True)[0])
