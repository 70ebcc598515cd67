"""Whatever a parser is given, there is a result or a clear error, and soon."""

import json
import resource
import shutil
import sys
from contextlib import suppress

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from framework import UserError, load
from framework.config.yaml_io import parse_yaml
from framework.data.check import check_data_dir
from framework.data.indexing import Selection, read_corpus
from framework.data.prepare import gather
from framework.inference.hotwords import read_hotwords
from framework.tasks import ASRTask, SSLTask
from framework.text.cleaner import TextCleaner
from framework.text.codec import TextCodec
from framework.text.english import English, read_lexicon
from framework.text.mandarin import Mandarin
from framework.text.pinyin import parse_pinyin
from helpers import RATE, run, run_process, tone_speech, write_files, write_wav

MANY = settings(max_examples=200)


def soup(*pieces):
    """Text made mostly of a format's own pieces, so that it gets past the first check."""
    common = ["\n", "\n", " ", "\t", "\r\n", "\ufeff", "-1", "0", "1e999", "nan", "9" * 5000]
    return st.lists(st.one_of(st.sampled_from([*pieces] * 3 + common), st.text(max_size=2)), max_size=14).map("".join)


VALUES = st.recursive(
    st.sampled_from(
        [None, True, 0, -1, 1, 3, 0.5, 10**6, 10**12, 1e308, float("inf"), "", "x", "none", "../x", "os:system"]
    ),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["a", "id", 1]), inner, max_size=2),
    max_leaves=4,
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_wav(tmp_path_factory.mktemp("bad") / "a.wav", tone_speech("abc")).parent


KALDI = soup("a ", "a.wav", "a a.wav\n", "a a 0 0.5\n", "|", "x.tar:0:10:1.0", "a.wav.tar:1:1:0", "~", "/")


@MANY
@given(KALDI, st.dictionaries(st.sampled_from(["text", "segments", "utt2spk"]), KALDI))
def test_data_directories(folder, wav_scp, others):
    shutil.rmtree(folder / "data", ignore_errors=True)
    data = write_files(folder / "data", wav_scp=wav_scp, **others)
    with suppress(UserError):
        check_data_dir(data, TextCleaner(), (0.05, 60))
    with suppress(UserError):
        read_corpus([data], data / "cache/train.clips", Selection(0.05, 60))


@MANY
@given(
    st.sampled_from(["m.csv", "m.tsv", "line_index.tsv", "m.jsonl", "m.tar"]),
    st.sampled_from(["", "path,text,start,end\n", "path\tsentence\tduration\toffset\n"]),
    soup("a.wav", ",", ";", '"', "path", "{", "}", "[" * 3000, '{"path": "a.wav"}\n'),
)
def test_manifests(folder, name, header, body):
    with suppress(UserError):
        gather([write_files(folder, **{name: header + body}) / name])


@given(st.dictionaries(st.sampled_from(["path", "text", "id", "speaker", "start", "end", "duration"]), VALUES))
def test_json_lines(folder, row):
    with suppress(UserError):
        gather([write_files(folder, **{"m.jsonl": json.dumps({"path": "a.wav"} | row)}) / "m.jsonl"])


@MANY
@given(
    soup("a", ": ", "- ", "[", "]", "{", "}", "&x ", "*x", "<<: ", "!!int ", "!!timestamp ", "!!bool ", "? ", "'", "_")
)
def test_yaml(text):
    with suppress(UserError):
        parse_yaml(text, "a config")


@pytest.mark.parametrize(("task", "more"), [(ASRTask, []), (SSLTask, []), (ASRTask, ["--config_dialect", "espnet"])])
@given(st.data())
def test_configs(folder, task, more, data):
    flags = [flag.dest for flag in task.get_parser().flags() if flag.dest != "pretrained"]
    keys = st.sampled_from([*flags, "batch_bins", "batch_type"])
    inner = st.dictionaries(
        st.sampled_from(["num_blocks", "output_size", "lr", "fs", "ctc_weight"]), VALUES, max_size=2
    )
    config = data.draw(st.dictionaries(keys, VALUES | inner, max_size=2))
    with suppress(UserError):
        task.full_config(task.parse_args(["--config", write_files(folder, config=yaml.dump(config)) / "config", *more]))


@MANY
@given(soup("<blank>\n", "<unk>\n", "<space>", "a", "▁", "|", "\\"), st.text(max_size=5))
def test_token_lists_lexicons_and_hotwords(folder, content, text):
    path = write_files(folder, tokens=content) / "tokens"
    for read in (read_lexicon, read_hotwords, lambda path: (codec := TextCodec(path)).decode(codec.encode(text))):
        with suppress(UserError):
            read(path)


@MANY
@given(
    soup(
        "ni", "hǎo", "lü", "u:", "r", "3", "5", "儿", "一", "不", "行", "[", "]", "'", "read", "AH0", "%", ".", "\u0301"
    )
)
def test_pinyin_and_texts_to_say(text):
    for read in (
        parse_pinyin,
        Mandarin().read,
        English().read,
        TextCleaner("default", "zh"),
        TextCleaner("default", "en"),
    ):
        with suppress(UserError):
            read(text)


@settings(max_examples=300)
@given(st.data())
def test_model_folders(tone_model, folder, data):
    model = shutil.copytree(tone_model / "model", folder / "model", dirs_exist_ok=True)
    config = yaml.safe_load((model / "config.yaml").read_text())
    places = [(part, key) for part in (config, *config.values()) if isinstance(part, dict) for key in part]
    part, key = places[data.draw(st.integers(0, len(places) - 1))]
    part[key] = data.draw(VALUES)
    (model / "config.yaml").write_text(yaml.dump(config))
    if name := data.draw(st.sampled_from([None] * 9 + ["tokens.txt", "model.safetensors", "config.yaml"])):
        content = (model / name).read_bytes()
        (model / name).write_bytes(content[: data.draw(st.integers(0, len(content)))])
    with suppress(UserError):
        load(model, "cpu").transcribe((tone_speech("a"), RATE))


@pytest.mark.parametrize("key", ["task", "encoder", "frontend", "model", "import_module", "token_type", "cleaner"])
def test_a_model_folder_imports_nothing_that_it_names(tone_model, tmp_path, monkeypatch, key):
    (tmp_path / "stranger.py").write_text("class Thing: pass\n")
    monkeypatch.syspath_prepend(tmp_path)
    model = shutil.copytree(tone_model / "model", tmp_path / "model")
    for name in ("stranger", "stranger:Thing", "stranger.Thing", str(tmp_path / "stranger.py")):
        config = yaml.safe_load((tone_model / "model/config.yaml").read_text())
        (model / "config.yaml").write_text(yaml.dump(config | {key: name}))
        run("transcribe", "--model", model, write_wav(tmp_path / "a.wav", tone_speech("a"))).refused()
    assert "stranger" not in sys.modules


PAST_THE_LIMITS = """
import sys, pathlib, numpy, resource, yaml
from framework import UserError, load
from framework.config.yaml_io import parse_yaml, read_yaml_mapping
from framework.data.kaldi import read_values
model = pathlib.Path(sys.argv[1])
config = yaml.safe_load((model / "config.yaml").read_text())
load(model, "cpu")
held = int(open("/proc/self/statm").read().split()[5]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_DATA, (held + 2**29,) * 2)

def load_with(part, **conf):
    (model / "config.yaml").write_text(yaml.dump(config | {part: config[part] | conf}))
    load(model, "cpu")

(model / "line").write_text("a " + "b" * 4_000_000)
bomb = "a0: &a0 [x, x]\\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\\n" for n in range(60))
for attempt in (
    lambda: read_values(model / "line"),
    lambda: read_yaml_mapping(pathlib.Path("/dev/zero")),
    lambda: parse_yaml("[" * 1_000_000, "nested"),
    lambda: parse_yaml(bomb, "aliases"),
    lambda: load(model, "cpu").align((numpy.ones(800), 16000), "ab" * 1_000_001),
    lambda: load_with("encoder_conf", num_blocks=10**9),
    lambda: load_with("encoder_conf", linear_units=10**7),
    lambda: load_with("frontend_conf", n_fft=10**9),
):
    try:
        attempt()
    except UserError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_input_past_a_limit_is_refused_under_a_cap_on_memory_and_time(tone_model, tmp_path):
    model = shutil.copytree(tone_model / "model", tmp_path / "model")
    cap = dict(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CPU, (60, 60)))
    messages = run_process(sys.executable, "-c", PAST_THE_LIMITS, model, **cap).check().out.splitlines()
    expected = ["limit is 4,000,000", "not UTF-8", "32 levels", "200,000 values", "limit is 2,000,000"]
    expected += ["far larger than the stored weights"] * 2 + ["16384"]
    assert all(phrase in message for phrase, message in zip(expected, messages, strict=True)), messages


@pytest.mark.parametrize("command", ["prepare x", "train asr", "transcribe --model m x", "export", "compare"])
@pytest.mark.parametrize("below", ["", "sub"])
def test_a_file_in_the_place_of_an_output_folder_is_refused_before_any_work(tmp_path, command, below):
    (tmp_path / "notes").write_text("mine")
    run(*command.split(), "--output_dir", tmp_path / "notes" / below).refused("notes is a file")
