import pytest
import yaml

from framework.config.yaml_io import dump_yaml, parse_yaml
from framework.tasks import ASRTask
from helpers import run


@pytest.fixture
def config(tmp_path):
    def write(text):
        (tmp_path / "c.yaml").write_bytes(text.encode())
        return tmp_path / "c.yaml"

    return write


def test_the_command_line_wins_key_by_key(config):
    path = config(
        "max_epoch: 3\nseed: 5\nspeed_perturb: [0.9, 1.1]\nencoder_conf:\n  num_blocks: 2\n  output_size: 64\n"
    )
    args = ASRTask.parse_args(["--encoder_conf", "num_blocks=9", "--config", path, "--seed", "7"])
    assert (args.max_epoch, args.seed, args.speed_perturb) == (3, 7, [0.9, 1.1])
    assert args.encoder_conf == {"num_blocks": 9, "output_size": 64}


def test_a_config_saved_on_windows_with_loose_spellings(config):
    text = "\ufefflanguage: no\r\nspecaug: None\r\nnormalize: null\r\nmax_steps: 1e3\r\nuse_preprocessor: no\r\n"
    args = ASRTask.parse_args(["--config", config(text + "freeze_param: encoder\r\ndecoder_conf:\r\n")])
    assert (args.language, args.specaug, args.normalize, args.max_steps) == ("no", None, None, 1000)
    assert (args.use_preprocessor, args.freeze_param, args.decoder_conf) == (False, ["encoder"], {})


def test_print_config_is_complete_and_reads_back(config):
    printed = run("train", "asr", "--print_config", "--encoder", "transformer", "--optim_conf", "lr=1e-5").check().out
    settings = yaml.safe_load(printed)
    assert settings["encoder_conf"]["num_blocks"] == 8 and settings["optim_conf"]["lr"] == 1e-5
    assert run("train", "asr", "--print_config", "--config", config(printed)).check().out == printed


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("max_epochs: 3", "Did you mean 'max_epoch'"),
        ("encoder_conf: {num_block: 3}", "Did you mean 'num_blocks'"),
        ("encoder: confromer", "Did you mean 'conformer'"),
        ("seed: 1\nseed: 2", "c.yaml:2: invalid YAML: 'seed' is given twice"),
        ("a:\n\tb: 1", "c.yaml:2"),
        ("batch_size: 0", "above 0"),
        ("encoder_conf: 3", "encoder_conf must hold"),
        ("- 1", "key: value"),
        ("import_module: [evil.py]", "only on the command line"),
        ("allow_pipes: true", "only on the command line"),
        ("seed: !!python/object/apply:os.getpid []", "invalid YAML"),
        ("seed: " + "[" * 5000, "levels of nesting"),
        ("a: &a [*a]", "values"),
        ("a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40)), "values"),
    ],
    ids=range(14),
)
def test_mistakes_in_a_config_get_one_message(config, text, message):
    outcome = run("train", "asr", "--print_config", "--config", config(text)).refused(message)
    assert outcome.err.count("\n") == 1


def test_strings_that_look_like_numbers_survive_writing():
    content = {"a": "1e-4", "b": "no", "c": 1e-4, "d": "010", "e": None}
    assert parse_yaml(dump_yaml(content), "test") == content
