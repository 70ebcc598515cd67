import ast
import os
import re
import shutil
import sys

import pytest

from framework.encoders import encoder_choices
from helpers import ROOT, run_process, train_words

# Imports point down this list, never up.
LAYERS = [
    *("cli", "serving", "api", "tasks", "train", "pronunciation", "inference", "interop", "models"),
    *("frontends encoders decoders", "layers", "data metrics", "text", "config", "utils"),
]


def test_imports_point_down_and_never_to_a_peer():
    depth = {name: index for index, names in enumerate(LAYERS) for name in names.split()}
    for path in ROOT.glob("framework/*/**/*.py"):
        own = depth[path.relative_to(ROOT).parts[1]]
        for node in ast.walk(ast.parse(path.read_text())):
            modules = [node.module] if isinstance(node, ast.ImportFrom) else []
            if isinstance(node, ast.Constant) and re.fullmatch(r"framework(\.\w+)+(:\w+)?", str(node.value)):
                modules = [node.value.partition(":")[0]]  # a registry's lazy entry, or a lazy export
            for module in modules + [
                alias.name for alias in getattr(node, "names", []) if isinstance(node, ast.Import)
            ]:
                top, package, *_ = [*module.split("."), ""]
                assert top not in ("transformers", "espnet", "espnet2", "funasr", "torchaudio"), path
                assert top != "framework" or depth.get(package, own) >= own, f"{path} imports {module}"


def test_no_code_above_the_models_tests_for_a_class_or_an_encoders_name():
    def nodes(packages):
        paths = (
            path for names in packages for name in names.split() for path in ROOT.glob(f"framework/{name}/**/*.py")
        )
        return [(path, node) for path in paths for node in ast.walk(ast.parse(path.read_text()))]

    models = LAYERS.index("models")
    classes = {node.name for _, node in nodes(LAYERS[models : models + 2]) if isinstance(node, ast.ClassDef)}
    classes -= {"AbsModel"}  # that a task has built a model at all
    for path, node in nodes(LAYERS[:models]):
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("isinstance", "issubclass"):
            assert not classes & set(re.findall(r"\w+", ast.unparse(node.args[1]))), f"{path}:{node.lineno}"
        # Another toolkit's config has names of its own, of which some are the same as ours.
        if isinstance(node, ast.Compare) and not {"dialects", "espnet", "funasr"} & set(path.parts):
            names = {part.value for part in ast.walk(node) if isinstance(part, ast.Constant)}
            assert not names & set(encoder_choices.classes), f"{path}:{node.lineno}"


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_installed_outside_the_checkout_it_trains_and_transcribes(tones, tmp_path, origin):
    source = tmp_path / "source"
    shutil.copytree(ROOT / "framework", source / "framework", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.py", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    if origin == "wheel":
        run_process(sys.executable, "-m", "build", "--no-isolation", source).check()
        (package,) = source.glob("dist/*.whl")
    else:
        commit = "git init -q && git add . && git -c user.name=test -c user.email=test@example.org commit -qm test"
        run_process("sh", "-c", commit, cwd=source).check()
        package = f"git+file://{source}"
    target = tmp_path / "installed"
    run_process(
        sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--target", target, package
    ).check()
    shutil.rmtree(source)

    outside = dict(cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(target)})
    assert (
        str(target) in run_process(sys.executable, "-c", "import framework; print(framework.__file__)", **outside).out
    )
    run_process(target / "bin/speechtask", *train_words(tones, "exp", "--max_steps", 2), **outside).check()
    outcome = run_process(target / "bin/speechtask", "transcribe", "--model", "exp", tones / "valid", **outside).check()
    assert len(outcome.out.splitlines()) == 8
    clip = next((tones / "valid").glob("*.wav"))
    words = ["assess", "--model", "mandarin-tutor", "--text", "你好", clip, "--format", "json"]
    assert run_process(target / "bin/speechtask", *words, **outside).check().json()[0]["id"] == clip.stem
