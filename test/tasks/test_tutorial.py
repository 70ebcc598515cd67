"""The commands of the tutorial and the README, exactly as they are written there, on tiny data and a tiny model."""

import itertools
import json
import re
import shlex
import shutil
import subprocess
import sys

import pytest

from framework.data.kaldi import read_values
from framework.encoders import check_padding_contract, encoder_choices
from helpers import ROOT, read_log, run, run_process, tone_speech, write_wav, write_whisper


def commands(page):
    """The words of each command in a page's console blocks."""
    lines = re.findall(r"^\$ (.*)", page.replace("\\\n", ""), re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


def write_recordings(folder, header):
    texts = ["".join(letters) for letters in itertools.product("abc", repeat=4)][:60]
    rows = [header]
    for index, letters in enumerate(texts):
        text = f"{letters[:2]} {letters[2:]}"
        write_wav(folder / f"recordings/{index}.wav", tone_speech(text + "." * (index % 5), seed=index))
        rows.append(f"recordings/{index}.wav,{text.capitalize()}.,{index // 3}")
    (folder / "transcripts.csv").write_text("\n".join(rows))


def served_answer(serve, curl):
    """Run both commands, on a free port in place of the page's."""
    at = serve.index("--port") + 1
    written, serve[at] = f"http://127.0.0.1:{serve[at]}", "0"
    with subprocess.Popen([sys.executable, "-m", "framework", *serve[1:]], stdout=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout.readline().strip()
            assert address.startswith("http://127.0.0.1:") and any(word.startswith(written) for word in curl)
            words = (word.replace(written, address) for word in curl)
            return json.loads(run_process(*words, "--noproxy", "*").check().out)
        finally:
            server.terminate()


@pytest.mark.skipif(not shutil.which("curl"), reason="the tutorial uses curl")
@pytest.mark.curves
def test_the_tutorial(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs/tutorial.md").read_text()
    write_recordings(tmp_path, header=re.search(r"```text\n(.*)", page)[1])
    write_whisper(tmp_path / "tiny")
    *steps, serve, curl = commands(page.replace("openai/whisper-tiny", "tiny"))
    printed = {words[1]: run(*words[1:]).check().out for words in steps}

    train, valid, test = (
        set(read_values(tmp_path / f"data/{name}/utt2spk").values()) for name in ("train", "valid", "test")
    )
    assert valid and test and len(train | valid | test) == len(train) + len(valid) + len(test) == 20
    assert "0 problems" in printed["check"]
    rate = re.search(r"WER ([\d.]+)%", printed["evaluate"])[1]
    assert re.search(rf"exp/mine +\| {rate} \(", printed["compare"]) and "| tiny " in printed["compare"]
    assert (tmp_path / "errors.html").exists() and (tmp_path / "exp/mine/curves.png").exists()

    uid, text = next(iter(read_values(tmp_path / "hyp.txt").items()))
    shutil.copy(tmp_path / f"recordings/{uid}.wav", tmp_path / "new.opus")
    assert served_answer(serve, curl)["text"] == text != ""


def test_the_readmes_training_and_encoder(tones, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "README.md").read_text()
    assert (ROOT / re.search(r"^\$ data=(\S+)", page, re.MULTILINE)[1] / "train/wav.scp").exists()
    (tmp_path / "my_encoder.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    *_, prepare, fine_tune, _, own = commands(page.replace("$data", str(tones)))
    tutorial = commands((ROOT / "docs/tutorial.md").read_text())
    assert prepare in tutorial and fine_tune in tutorial  # which the test above runs
    try:
        run(*own[1:], "--max_epoch", 3).check()
        check_padding_contract(encoder_choices.get_class("conv")(20, size=8), input_size=20)
    finally:
        encoder_choices.classes.pop("conv", None)
        sys.modules.pop("my_encoder", None)
    first, *_, last = read_log(tmp_path / "exp/conv", "valid")
    assert last["loss"] < first["loss"]
