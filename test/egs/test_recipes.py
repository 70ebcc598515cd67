"""Every recipe, at toy size, on a miniature of its corpus's official layout."""

import gzip
import itertools
import json
import os
import shutil
import sys

import pytest

from framework.config.yaml_io import read_yaml_mapping
from framework.data.audio import load_audio
from framework.data.kaldi import read_data_dir
from framework.models.storage import read_weights
from framework.tasks import PronunciationTask
from framework.text.mandarin import Mandarin
from helpers import ROOT, TINY, run, run_process, tone_speech, write_files, write_wav, write_whisper

SEEDS = itertools.count(100)


def distinct_speech(text="abcab", rate=16000):
    """Another take at each call, since copies are kept out of held-out sets."""
    return tone_speech(text, next(SEEDS), rate)


def recipe(name, work_dir, *words):
    settings = os.environ | {"SPEECHTASK_PYTHON": sys.executable}
    return run_process(ROOT / "egs" / name / "run.sh", "--work_dir", work_dir, "--ngpu", 0, *words, env=settings)


def test_the_demo_runs_in_stages_and_a_rerun_skips_finished_work(tmp_path):
    work, flags = tmp_path / "a folder", ["--", "--max_steps", 3]
    recipe("demo/asr", work, "--stage", 3).refused("Run stage 1")
    recipe("demo/asr", work, "--stop_stage", 1).check()
    assert not (work / "exp").exists()
    recipe("demo/asr", work, "--stage", 2, *flags).check()
    results = (work / "RESULTS.md").read_text()
    assert "| test | trained | 72 |" in results and "torch" in results and "CPU core" in results
    assert recipe("demo/asr", work, *flags).check().err.count("Already done") == 4
    assert (work / "RESULTS.md").read_text().count("## train") == 1
    recipe("demo/asr", work, "--stage", 3, *flags, "--seed", 1).refused("another config")
    recipe("demo/asr", work, "--nope", 1).refused("unknown flag --nope")


def test_the_demo_speech_is_small_and_its_test_voices_are_unseen():
    folder = ROOT / "egs/demo/asr/synthetic_speech"
    assert sum(path.stat().st_size for path in folder.rglob("*")) <= 2_000_000
    train, test = ({clip.speaker for clip in read_data_dir(folder / name)} for name in ("train", "test"))
    assert len(train) >= 30 and len(test) >= 5 and not train & test


def test_fsdd_downloads_and_keeps_test_takes_out_of_training(tmp_path):
    for speaker in ("ann", "bob"):
        for take in range(10):  # only the test takes say "nine"
            write_wav(
                tmp_path / f"fsdd/v1/recordings/{9 if take < 5 else 1}_{speaker}_{take}.wav",
                distinct_speech("ab", 8000),
                8000,
            )
    url = "file://" + shutil.make_archive(tmp_path / "fsdd", "zip", tmp_path / "fsdd")
    recipe("fsdd/asr", tmp_path / "w", "--url", url + "x").refused("cannot download", "--corpus")
    recipe("fsdd/asr", tmp_path / "w", "--url", url, "--", "--max_steps", 2).check()
    words = {
        name: (tmp_path / "w/data" / name / "text").read_text()
        for name in ("train", "valid", "test_digits", "test_strings")
    }
    assert {name: text.count("nine") for name, text in words.items()} == dict(
        train=0, valid=0, test_digits=10, test_strings=10
    )

    recipe("fsdd/asr", tmp_path / "w", "--corpus", tmp_path / "fsdd", "--held_out", "bob", "--stop_stage", 1).check()
    speakers = {
        name: {clip.speaker for clip in read_data_dir(tmp_path / "w/data/without_bob" / name)} for name in words
    }
    assert speakers == dict(train={"ann"}, valid={"ann"}, test_digits={"bob"}, test_strings={"bob"})


def write_fsdd(folder):
    for take in range(10):
        write_wav(folder / f"{9 if take < 5 else 1}_ann_{take}.wav", tone_speech("ab" * 3, take, rate=8000), 8000)
    return folder


def test_fsdd_pretrains_without_labels_or_test_takes_and_compares_with_scratch(tmp_path):
    short = {}
    for name in ("finetune", "scratch"):
        config = read_yaml_mapping(ROOT / f"egs/fsdd/ssl/conf/{name}.yaml") | dict(max_steps=1, use_tensorboard=False)
        short[f"--{name}_config"] = write_files(tmp_path, **{name: json.dumps(config)}) / name
    flags = [
        "--corpus",
        write_fsdd(tmp_path / "fsdd"),
        "--seeds",
        1,
        *(word for pair in short.items() for word in pair),
    ]
    outcome = recipe("fsdd/ssl", tmp_path / "w", *flags, "--", "--max_steps", 1, "--use_tensorboard", "false").check()
    assert all(row in outcome.out for row in ("| pretrained |", "| from scratch |", "| fewer errors |"))
    assert not (tmp_path / "w/data/train/text").exists()
    assert set((tmp_path / "w/data/labelled/text").read_text().split()) & {"one", "nine"} == {"one"}


def test_fsdd_simulates_a_varying_number_of_microphones(tmp_path):
    flags = ["--corpus", write_fsdd(tmp_path / "fsdd"), "--microphones", 4, "--stop_stage", 1]
    for more in ([], ["--channels", 1]):
        recipe("fsdd/asr", tmp_path / "w", *flags, *more).check()
    several, one = (
        [load_audio(clip.audio, 8000, mono=False) for clip in read_data_dir(tmp_path / f"w/data/{name}/test_digits")]
        for name in ("4_microphones", "1_of_4_microphones")
    )
    assert len({clip.shape[1] for clip in several}) > 1
    assert all((clip[:, :1] == first).all() for clip, first in zip(several, one, strict=True))


def test_reazonspeech_from_archives_to_four_japanese_test_sets(corpora, tmp_path):
    folder, mini = ROOT / "egs/reazonspeech/ssl", tmp_path / "mini"
    run_process(sys.executable, folder / "local/miniature.py", corpora / "commonvoice/ja", mini).check()
    flags = ["--config", "conf/toy.yaml", "--finetune_config", "conf/toy_finetune.yaml", "--valid_clips", 4]
    flags += [word for name in ("jsut", "commonvoice", "tedx", "jsut_book") for word in (f"--{name}", mini / name)]
    outcome = recipe("reazonspeech/ssl", tmp_path / "w", "--corpus", mini / "reazonspeech", *flags).check()
    assert "| CER % | jsut | commonvoice | tedx | jsut_book | average |" in outcome.out
    sets = {name: read_data_dir(tmp_path / "w/data" / name) for name in ("train", "labelled", "valid", "jsut_book")}
    assert [len(clips) for clips in sets.values()] == [74, 74, 4, 1] and all(
        clip.audio.member for clip in sets["train"]
    )
    written = (corpora / "commonvoice/ja/validated.tsv").read_text()
    assert all(clip.text in written for clip in sets["labelled"])
    assert set(sets["jsut_book"][0].text) <= set(written) - set("[|]")  # the readings are gone


def test_librispeech_from_its_archives_in_each_setting(tmp_path):
    parts = ["dev-clean", "dev-other", "test-clean", "test-other", "train-clean-100"]
    for number, part in enumerate(parts):
        for speaker in range(10 * number, 10 * number + 3):
            chapter, uid = tmp_path / part / "LibriSpeech" / part / str(speaker) / "7", f"{speaker}-7-0000"
            write_wav(chapter / f"{uid}.flac", distinct_speech())
            write_files(chapter, **{f"{speaker}-7.trans.txt": f"{uid} A CAB\n"})
        shutil.make_archive(tmp_path / "site" / part, "gztar", tmp_path / part)
    flags = ["--url", f"file://{tmp_path}/site"]
    outcome = recipe("librispeech/asr", tmp_path / "w", *flags, "--", "--max_steps", 1).check()
    assert "| test_clean | trained | 3 |" in outcome.out
    assert {path.name for path in (tmp_path / "w/downloads").iterdir()} == {"dev-clean", "test-clean"}

    def speakers(folder):
        return sorted(int(clip.speaker) for clip in read_data_dir(tmp_path / "w/data" / folder))

    assert (speakers("train"), speakers("valid")) == ([1, 2], [0])
    recipe("librispeech/asr", tmp_path / "w", *flags, "--setting", 100, "--stop_stage", 1).check()
    assert (speakers("100h/train"), speakers("100h/valid")) == ([40, 41, 42], [0, 1, 2, 10, 11, 12])
    recipe("librispeech/asr", tmp_path / "x", "--corpus", tmp_path, "--setting", 960).refused("no train-clean-360")


def test_a_run_in_the_recipes_own_folder_leaves_its_published_results(tmp_path):
    for name in ("egs/TEMPLATE", "egs/demo", "tools"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("exp", "data"))
    folder, settings = tmp_path / "egs/demo/asr", os.environ | {"SPEECHTASK_PYTHON": sys.executable}
    before = {path: path.read_bytes() for path in folder.iterdir() if path.is_file()}
    run_process(folder / "run.sh", "--ngpu", 0, "--", "--max_steps", 1, env=settings).check()
    assert {path: path.read_bytes() for path in folder.iterdir() if path.is_file()} == before
    assert "| test | trained | 72 |" in (folder / "exp/RESULTS.md").read_text()


def write_aishell(tmp_path):
    corpus, lines = tmp_path / "corpus/data_aishell", ""
    for speaker, part in {"S0002": "train", "S0724": "dev", "S0764": "test"}.items():
        for number in range(3):
            write_wav(tmp_path / speaker / part / speaker / f"BAC009{speaker}W012{number}.wav", distinct_speech())
            lines += f"BAC009{speaker}W012{number} 而 对 楼市  成交\n" if number else ""
        shutil.make_archive(corpus / "wav" / speaker, "gztar", tmp_path / speaker, part)
    write_files(corpus / "transcript", **{"aishell_transcript_v0.8.txt": lines})
    return corpus.parent


def test_aishell_as_released_with_the_full_size_model(tmp_path):
    outcome = recipe("aishell/asr", tmp_path / "w", "--corpus", write_aishell(tmp_path), "--", "--max_steps", 1).check()
    assert "Training 4" in outcome.err and "| test | trained | 2 |" in outcome.out  # 40-odd million parameters
    assert json.loads((tmp_path / "w/exp/train/decode/test/cer.json").read_text())["reference_length"] == 12
    shutil.rmtree(tmp_path / "w/exp")


def test_aishell_and_primewords(tmp_path):
    corpus = write_aishell(tmp_path)
    root = corpus / "primewords_md_2018_set1"
    rows = [{"id": "1", "file": f"0a{n}.wav", "user_id": "7", "text": "你好 世界", "length": "1.0"} for n in range(3)]
    for row in rows:
        write_wav(root / "audio_files/0/0a" / row["file"], distinct_speech())
    write_files(root, **{"set1_transcript.json": json.dumps(rows)})
    outcome = recipe(
        "aishell_primewords/pronunciation", tmp_path / "w", "--corpus", corpus, "--", "--max_steps", 1
    ).check()
    assert "Training data: 5 clips" in outcome.err and "Training 9." in outcome.err
    assert "| units | 12 | 12 |" in outcome.out and (tmp_path / "w/exp/train/decode/test/tone_confusion.png").exists()
    shutil.rmtree(tmp_path / "w/exp")

    args = PronunciationTask.parse_args(["--config", ROOT / "egs/aishell_primewords/pronunciation/conf/large.yaml"])
    args.token_list = ["<blank>", *Mandarin().inventory()]
    assert sum(p.numel() for p in PronunciationTask.build_model(args).parameters()) == pytest.approx(75e6, rel=0.05)


def test_commonvoice_and_audio_cmn(tmp_path):
    sets = {"train": ["你好", "我用iPhone"], "train_more": ["再见"], "dev": ["不要"], "test": ["一块"]}
    for name, sentences in sets.items():
        for number in range(len(sentences)):
            write_wav(tmp_path / f"zh/clips/{name}{number}.mp3", distinct_speech())
        rows = "".join(f"x\t{name}{number}.mp3\t{text}\n" for number, text in enumerate(sentences))
        write_files(tmp_path / "zh", **{f"{name}.tsv": "client_id\tpath\tsentence\n" + rows})
    for name in ("syllables/cmn-lv4", "syllables/cmn-ma1", "hsk/cmn-女儿"):
        write_wav(tmp_path / f"cmn/{name}.mp3", distinct_speech("abc"))
    (tmp_path / "tiny.yaml").touch()
    flags = ["--corpus", tmp_path / "zh", "--audio_cmn", tmp_path / "cmn", "--config", tmp_path / "tiny.yaml"]
    flags += ["--first_config", tmp_path / "tiny.yaml", "--noise", tmp_path / "cmn/hsk"]
    outcome = recipe("commonvoice_zh/pronunciation", tmp_path / "w", *flags, "--", *TINY, "--max_steps", 2).check()
    assert f"Starting from {tmp_path}/w/exp/first_pass" in outcome.err
    texts = {clip.text for name in ("train", "test_words") for clip in read_data_dir(tmp_path / "w/data" / name)}
    assert texts == {"你好", "再见", "lv4", "ma1", "女儿", ""} and "| | valid | test | test_words |" in outcome.out


def test_commonvoice_in_the_language_of_its_folder_before_and_after(tmp_path):
    corpus, sentences = tmp_path / "fa", {"train": ["سلام.", "A, b", "c"], "dev": ["A"], "test": ["b", "سلام"]}
    for name, texts in sentences.items():
        for number in range(len(texts)):
            write_wav(corpus / f"clips/{name}{number}.mp3", distinct_speech())
        rows = "".join(f"{name}\t{name}{number}.mp3\t{text}\n" for number, text in enumerate(texts))
        write_files(corpus, **{f"{name}.tsv": "client_id\tpath\tsentence\n" + rows})
    write_whisper(whisper := tmp_path / "whisper")
    recipe("commonvoice/asr", tmp_path / "w").refused("--corpus DIR")
    recipe("commonvoice/asr", tmp_path / "w", "--corpus", tmp_path).refused("no train.tsv")
    flags = ["--corpus", corpus, "--pretrained", whisper, "--max_train_clips", 2]
    outcome = recipe("commonvoice/asr", tmp_path / "w", *flags, "--", "--max_steps", 1, "--use_tensorboard", "false")
    assert "Training data: 2 clips" in outcome.check().err
    assert f"| test | {whisper} | 2 |" in outcome.out and "| test | trained | 2 |" in outcome.out
    assert read_yaml_mapping(tmp_path / "w/exp/train_fa/model/config.yaml")["language"] == "fa"


def test_speechocean_with_phones_as_a_list_or_a_string(tmp_path, small_xlsr):
    scores = {}
    for part in ("train", "test"):
        ids = [f"{part}{number}" for number in range(8)]
        for number, uid in enumerate(ids):
            write_wav(tmp_path / f"so/WAVE/{uid}.WAV", tone_speech("abcab", number), format="WAV")
            word = dict(
                text="WE", accuracy=number, stress=10, total=number, phones="W IY0" if number % 2 else ["W", "IY0"]
            )
            scores[uid] = dict.fromkeys(("accuracy", "completeness", "fluency", "prosodic", "total"), number)
            scores[uid]["words"] = [word | {"phones-accuracy": [2, number / 4]}]
        files = {"wav_scp": "{0}\tWAVE/{0}.WAV\n", "text": "{0}\tWE\n", "utt2spk": "{0} s{0}\n"}
        write_files(tmp_path / "so" / part, **{name: "".join(map(line.format, ids)) for name, line in files.items()})
    write_files(tmp_path / "so/resource", **{"scores.json": json.dumps(scores)})
    base = ["--frontend_conf", f"{{model: {small_xlsr}, layers: [1, 2]}}", "--max_epoch", 2]
    outcome = recipe("speechocean762/pronunciation", tmp_path / "w", "--corpus", tmp_path / "so", "--", *base).check()
    assert "| units | 16 |" in outcome.out
    assert len(list((tmp_path / "w/exp/train/cache/features").iterdir())) == 8
    assert not any("frontend" in name for name in read_weights(tmp_path / "w/exp/train/model/model.safetensors"))


@pytest.mark.parametrize(("prefix", "language", "seven"), [("es_cl_", "es", "siete"), ("yo_ng_", None, "7")])
def test_chilean_spanish_and_another_language_in_its_layout(tmp_path, small_xlsr, prefix, language, seven):
    for folder, code in {"male": "clm", "female": "clf"}.items():
        names = [f"{code}_{speaker:05d}_{clip:011d}" for speaker in range(6) for clip in range(2)]
        for name in names:
            write_wav(tmp_path / "corpus" / (prefix + folder) / f"{name}.wav", distinct_speech(rate=48000), 48000)
        write_files(
            tmp_path / "corpus" / (prefix + folder), **{"line_index.tsv": "".join(f"{n}\t¿Él, 7?\n" for n in names)}
        )
    flags = [
        "--corpus",
        tmp_path / "corpus",
        "--clips_per_folder",
        10,
        "--",
        "--pretrained",
        small_xlsr,
        "--max_epoch",
        2,
    ]
    recipe("chilean_spanish/asr", tmp_path / "w", "--stop_stage", 1, *flags).check()
    index = tmp_path / "corpus" / f"{prefix}male/line_index.tsv"
    index.write_text(index.read_text().replace("Él", "Él él"))  # a correction reaches the data
    recipe("chilean_spanish/asr", tmp_path / "w", "--stop_stage", 1, *flags).check()
    assert "Él él" in (tmp_path / "w/data/train/text").read_text()
    recipe("chilean_spanish/asr", tmp_path / "w", "--stage", 2, *flags[2:]).check()
    assert [len(read_data_dir(tmp_path / "w/data" / name)) for name in ("train", "valid")] == [18, 2]
    assert read_yaml_mapping(tmp_path / "w/exp/train/config.yaml")["language"] == language
    assert set((tmp_path / "w/exp/train/model/tokens.txt").read_text().split()[2:]) == {
        *"él",
        *seven,
        "<space>",
    }


def test_asterisk_prompts_with_a_baseline_and_a_second_test_set(tmp_path, tone_model):
    usr, lines = tmp_path / "root/usr/share", ["; Core Asterisk Sounds", "", "beep: [tono simple]", "lost: Sin audio"]
    for number in range(30):
        write_wav(usr / f"asterisk/sounds/es_MX_f_Allison/vm/{number}.wav", distinct_speech("abcab" * 2, 8000), 8000)
        lines.append(f"vm/{number}: Marque {number // 2} (pausa)")
    write_wav(usr / "asterisk/sounds/es_MX_f_Allison/beep.wav", tone_speech("a"))
    (write_files(usr / "doc/asterisk-core-sounds-es") / "core-sounds-es.txt.gz").write_bytes(
        gzip.compress("\n".join(lines).encode())
    )
    write_wav(tmp_path / "cv/clips/a.mp3", tone_speech("abc"))
    write_files(tmp_path / "cv", **{"validated.tsv": "client_id\tpath\tsentence\nx\ta.mp3\tabc\n"})
    (tmp_path / "tiny.yaml").touch()
    flags = [
        "--corpus",
        tmp_path / "root",
        "--commonvoice",
        tmp_path / "cv",
        "--baseline",
        tone_model,
        "--config",
        tmp_path / "tiny.yaml",
    ]
    outcome = recipe("asterisk/asr", tmp_path / "w", *flags, "--", *TINY, "--max_steps", 1).check()
    assert f"| commonvoice | {tone_model} | 1 | 0.00 | 0.00 |" in outcome.out
    texts = [{clip.text for clip in read_data_dir(tmp_path / "w/data" / name)} for name in ("train", "valid", "test")]
    assert sum(map(len, texts)) == 15 and set().union(*texts) == {f"Marque {number}" for number in range(15)}


@pytest.mark.parametrize("config", sorted(ROOT.glob("egs/*/*/conf/*.yaml")), ids=lambda path: "/".join(path.parts[-4:]))
def test_every_recipe_config_is_valid(config, small_xlsr, hub_model):
    if "whisper" in config.read_text():
        hub_model("openai/whisper-tiny")
    offline = ["--pretrained", small_xlsr] if "wav2vec2" in read_yaml_mapping(config).get("pretrained", "") else []
    task = "asr" if config.stem.endswith(("finetune", "scratch")) else config.parents[1].name
    assert "encoder_conf:" in run("train", task, "--config", config, *offline, "--print_config").check().out


@pytest.mark.parametrize("changed", ["exp/train/model/model.safetensors", "data/labelled/text"])
def test_a_fine_tuned_model_is_not_reported_for_another_start(tmp_path, changed):
    for folder in ("data/train", "data/valid", "data/labelled", "exp/train/model"):
        write_files(tmp_path / folder, **{"text": "old", "model.safetensors": "old"})
    (tmp_path / "data/.done").touch()

    def fine_tune():
        words = ["--work_dir", tmp_path, "--stage", 4, "--stop_stage", 4]
        return run_process(ROOT / "egs/reazonspeech/ssl/run.sh", *words, env=os.environ | {"SPEECHTASK_PYTHON": "true"})

    fine_tune().check()
    (tmp_path / "exp/train/finetuned/seed0/model").mkdir()
    assert "Already done" in fine_tune().check().err
    (tmp_path / changed).write_text("new")
    fine_tune().refused("has changed", "seed0")
