import numpy as np
import pytest

from framework import UserError
from framework.data.audio import load_audio
from framework.data.kaldi import read_data_dir
from helpers import run, tone_speech, write_files, write_wav


def summary(folder):
    return [(clip.id, clip.audio, clip.text, clip.speaker) for clip in read_data_dir(folder)]


def test_a_directory_as_people_save_it_loads_as_the_clean_one(tmp_path, monkeypatch):
    path = write_wav(tmp_path / "audio/my clip 2.wav", tone_speech("abcab"))
    clean = write_files(
        tmp_path / "clean",
        wav_scp=f"r {path}\n",
        segments="u1 r 0 0.4\nu2 r 0.4 -1\n",
        text="u1 a b\nu2\n",
        utt2spk="u1 s\nu2 s\n",
    )
    messy = write_files(
        tmp_path / "data/messy",
        wav_scp="\ufeffr\taudio/my clip 2.wav \r\n\r\n",
        segments="\ufeffu1\tr\t0.00\t0.40\r\n  \r\nu2  r 0.4 -1",
        text="\ufeff\r\nu1\ta b\r\nu2\t\r\n",
        utt2spk="u1\ts\ru2\ts\r",
    )
    monkeypatch.chdir("/")
    assert summary(messy) == summary(clean)
    assert [len(load_audio(clip.audio, 16000)) for clip in read_data_dir(messy)] == [6400, 9600]
    assert read_data_dir(messy)[1].text == ""


def test_a_file_beside_wav_scp_wins_over_one_above_it(tmp_path):
    write_wav(tmp_path / "a.wav", tone_speech("a"))
    beside = write_wav(tmp_path / "d/a.wav", tone_speech("b"))
    assert read_data_dir(write_files(tmp_path / "d", wav_scp="a a.wav"))[0].audio.location == str(beside)


@pytest.mark.parametrize(
    ("own", "listing", "written"),
    [("b/wav/2.wav", "b", "wav/1.wav"), ("b/wav/2.wav", "b/data/train", "wav/1.wav"), ("b/2.wav", "b", "1.wav")]
    + [("b/clips/2.wav", "b", "1.wav"), ("c/2.wav", "b/c/d/e", "wav/1.wav")],
)
def test_another_corpus_does_not_stand_in_for_a_missing_file(tmp_path, own, listing, written):
    for name in (written, own):
        write_wav(tmp_path / name, tone_speech("a"))
    (clip,) = read_data_dir(write_files(tmp_path / listing, wav_scp=f"a {written}"))
    assert clip.audio.location == str(tmp_path / listing / written)


def test_check_names_a_clip_that_training_would_drop_for_its_length(tmp_path):
    write_wav(tmp_path / "a.wav", np.tile(tone_speech("abcab"), 61))
    write_files(tmp_path, wav_scp="a a.wav", text="a abc")
    outcome = run("check", tmp_path)
    assert outcome.status == 1 and "too long: 61.0 s, and --max_duration is 60" in outcome.out
    run("check", tmp_path, "--max_duration", 100).check()


def test_a_duplicate_id_is_an_error_with_file_and_line(tmp_path):
    with pytest.raises(UserError, match=r"text:3: duplicate id 'a', first on line 1"):
        read_data_dir(write_files(tmp_path, wav_scp="a a.wav", text="a x\n\na y\n"))


def test_text_in_another_encoding_is_named(tmp_path):
    (write_files(tmp_path, wav_scp="a a.wav") / "text").write_bytes("a x\nb año".encode("cp1252"))
    with pytest.raises(UserError, match="text:2: not UTF-8"):
        read_data_dir(tmp_path)


def test_a_pipe_runs_only_when_allowed(tmp_path):
    path, witness = write_wav(tmp_path / "a.wav", tone_speech("a")), tmp_path / "ran"
    folder = write_files(tmp_path / "d", wav_scp=f"a touch {witness}; cat {path} |\n", text="a a\n")
    run("prepare", folder, "--output_dir", tmp_path / "out").refused("wav.scp:1", "--allow_pipes")
    assert "--allow_pipes" in run("check", folder).out
    assert not witness.exists()
    run("check", folder, "--allow_pipes").check()
    assert witness.exists()


def test_check_lists_every_problem_with_its_place(tmp_path):
    good = write_wav(tmp_path / "good.wav", tone_speech("abc"))
    write_wav(tmp_path / "silent.wav", np.zeros(8000))
    write_wav(tmp_path / "short.wav", tone_speech("a")[:100])
    write_wav(tmp_path / "nan.wav", np.full(8000, np.nan), subtype="FLOAT")
    (tmp_path / "cut.wav").write_bytes(good.read_bytes()[:5000])
    names = ["good", "silent", "short", "nan", "cut", "absent"]
    write_files(
        tmp_path,
        wav_scp="".join(f"{name} {name}.wav\n" for name in names) + "good good.wav\nwordy good.wav\nmute good.wav\n",
        text="".join(f"{name} a 1\n" for name in names) + "orphan a\nwordy " + "word " * 50,
    )
    outcome = run("check", tmp_path)
    assert outcome.status == 1 and "9 problems" in outcome.out
    for expected in [
        *("wav.scp:2: silent: the audio is silent", "wav.scp:3: short: the audio is too short", "wav.scp:4: nan:"),
        *("wav.scp:5: cut: the file is truncated", "wav.scp:6: absent: cannot read", "wav.scp:7: duplicate id"),
        *("wav.scp:9: mute: has no line in text", "text:7: orphan: has no audio", "text:8: wordy:", "text:1: good:"),
    ]:
        assert expected in outcome.out
