"""Every recipe, at toy size, on a miniature of its corpus's official layout."""

import gzip
import json
import os
import shutil
import sys

import pytest
import transformers

from framework.config.yaml_io import read_yaml_mapping
from framework.data.kaldi import read_data_dir
from helpers import ROOT, TINY, run, run_process, tone_speech, write_files, write_wav


def recipe(name, work_dir, *words):
    settings = os.environ | {"SPEECHTASK_PYTHON": sys.executable}
    return run_process(ROOT / "egs" / name / "run.sh", "--work_dir", work_dir, "--ngpu", 0, *words, env=settings)


@pytest.fixture(scope="module")
def small_xlsr(tmp_path_factory):
    folder = tmp_path_factory.mktemp("xlsr")
    shape = dict(hidden_size=32, num_hidden_layers=2, num_attention_heads=2, intermediate_size=48, conv_dim=[16] * 7)
    config = transformers.Wav2Vec2Config(**shape, feat_extract_norm="layer", do_stable_layer_norm=True, conv_bias=True)
    transformers.Wav2Vec2ForPreTraining(config).save_pretrained(folder)
    return folder


def test_the_demo_runs_in_stages_and_a_rerun_skips_finished_work(tmp_path):
    work, flags = tmp_path / "a folder", ["--", "--max_steps", 3]
    recipe("demo/asr", work, "--stage", 3).refused("Run stage 1")
    recipe("demo/asr", work, "--stop_stage", 1).check()
    assert not (work / "exp").exists()
    recipe("demo/asr", work, "--stage", 2, *flags).check()
    results = (work / "RESULTS.md").read_text()
    assert "| test | trained | 72 |" in results and "torch" in results and "CPU cores" in results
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
                tone_speech("ab", rate=8000),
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


def test_aishell_as_released_with_the_full_size_model(tmp_path):
    corpus, lines = tmp_path / "corpus/data_aishell", ""
    for speaker, part in {"S0002": "train", "S0724": "dev", "S0764": "test"}.items():
        for number in range(3):
            write_wav(tmp_path / speaker / part / speaker / f"BAC009{speaker}W012{number}.wav", tone_speech("abcab"))
            lines += f"BAC009{speaker}W012{number} 而 对 楼市  成交\n" if number else ""
        shutil.make_archive(corpus / "wav" / speaker, "gztar", tmp_path / speaker, part)
    write_files(corpus / "transcript", **{"aishell_transcript_v0.8.txt": lines})
    outcome = recipe("aishell/asr", tmp_path / "w", "--corpus", corpus.parent, "--", "--max_steps", 1).check()
    assert "Training 4" in outcome.err and "| test | trained | 2 |" in outcome.out  # 40-odd million parameters
    assert json.loads((tmp_path / "w/exp/train/decode/test/cer.json").read_text())["reference_length"] == 12
    shutil.rmtree(tmp_path / "w/exp")


@pytest.mark.parametrize(("prefix", "language", "seven"), [("es_cl_", "es", "siete"), ("yo_ng_", None, "7")])
def test_chilean_spanish_and_another_language_in_its_layout(tmp_path, small_xlsr, prefix, language, seven):
    for folder, code in {"male": "clm", "female": "clf"}.items():
        names = [f"{code}_{speaker:05d}_{clip:011d}" for speaker in range(6) for clip in range(2)]
        for name in names:
            write_wav(tmp_path / "corpus" / (prefix + folder) / f"{name}.wav", tone_speech("abcab", rate=48000), 48000)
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
    assert set((tmp_path / "w/exp/train/model/tokens.txt").read_text().split()[3:]) | {"<space>"} == {
        *"él",
        *seven,
        "<space>",
    }


def test_asterisk_prompts_with_a_baseline_and_a_second_test_set(tmp_path, tone_model):
    usr, lines = tmp_path / "root/usr/share", ["; Core Asterisk Sounds", "", "beep: [tono simple]", "lost: Sin audio"]
    for number in range(30):
        write_wav(usr / f"asterisk/sounds/es_MX_f_Allison/vm/{number}.wav", tone_speech("abcab" * 2, rate=8000), 8000)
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
def test_every_recipe_config_is_valid(config, small_xlsr):
    offline = ["--pretrained", small_xlsr] if "wav2vec2" in read_yaml_mapping(config).get("pretrained", "") else []
    assert (
        "encoder_conf:"
        in run("train", config.parents[1].name, "--config", config, *offline, "--print_config").check().out
    )
