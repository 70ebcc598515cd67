"""The tutor as a static site: the page, the model's graph, the reading tables and the runtime."""

import base64
import codecs
import hashlib
import importlib.metadata
import json
import logging
import os
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

from filelock import FileLock

from framework import __version__
from framework.api.loading import open_for_export
from framework.api.site_data import decoding_tables, reading_tables, scoring_tables
from framework.inference.options import InferenceOptions
from framework.interop.sources import open_model
from framework.text.pinyin import homophones
from framework.utils.errors import UserError, first_line
from framework.utils.files import write_file
from framework.utils.lazy import require_extra
from framework.utils.outputs import Outputs

logger = logging.getLogger(__name__)

PAGE = Path(__file__).parents[1] / "web"
RUNTIME, OPUS_DECODER = "onnxruntime-web@1.31.1", "opus-decoder@0.7.12"
_SHA512 = {
    RUNTIME: "5GeH+bWQ+HxM10z7erGlsWqryrwMbSvm/1tkIsKTT48g0fI19VXVVC435t4t7VsPdSQeS7NmuZPXrQ73k82URw==",
    OPUS_DECODER: "6zpHFDi/MhYvMwyYiuJPqJ2lcRkfm7wHblSvT3lUtx/kLvHkunoe/rhTn1dLKxqVGLeQj3gQi7CnR0N2p3RuOg==",
}


def export_web(name_or_dir: str, folder: Path) -> None:
    require_extra("onnxscript", "onnxruntime")
    from framework.api.onnx_export import TracedModel
    from framework.interop.onnx.int8 import store_in_int8

    task, stored = open_for_export(name_or_dir)
    assessor = task.load_predictor(stored, name_or_dir, InferenceOptions("cpu"))
    if not (hasattr(assessor, "assess") and "tone" in assessor.model.phonology.aspects):
        raise UserError(f"the tutor needs a Mandarin pronunciation model such as mandarin-tutor, not {name_or_dir}")
    script, wasm = _fetch(RUNTIME, "ort.wasm.bundle.min.mjs", "ort-wasm-simd-threaded.wasm")
    (opus,) = _fetch(OPUS_DECODER, "opus-decoder.min.js")
    tables = {
        "reading": reading_tables(),
        "scoring": scoring_tables(assessor),
        "decoding": decoding_tables(),
        "homophones": homophones(),
    }
    traced = TracedModel(assessor.model)
    traced.checked(traced.graph)
    # Arithmetic in int8 would move scores by several points, so only the file is int8.
    graph_file, _ = traced.checked(store_in_int8(traced.graph, traced.parameters))
    if graph_file.weights:
        raise UserError(f"the model takes {len(graph_file) / 1e9:.1f} GB in int8, and a page can load at most 2 GB")
    graph = graph_file.graph

    files = _page_files() | {"js/vendor/ort.js": script, "js/vendor/opus.js": opus}
    licence = next(path for path in importlib.metadata.files("pypinyin") or () if path.name.startswith("LICENSE"))
    # The mark names the encoding, which a plain server does not.
    files["credits.txt"] = codecs.BOM_UTF8 + files["credits.txt"] + licence.read_binary()
    manifest: dict[str, object] = {"page": sorted(files)}
    large = {"model.onnx": graph, "runtime.wasm": wasm, "tables.json": json.dumps(tables, ensure_ascii=False).encode()}
    for name, content in large.items():
        # Named by content, so that a browser may keep one for ever.
        key, extension = name.split(".")
        path = f"assets/{key}-{hashlib.sha256(content).hexdigest()[:12]}.{extension}"
        files[path], manifest[key] = content, {"path": path, "bytes": len(content)}
    for path, content in (files | {"site.json": json.dumps(manifest, indent=1).encode()}).items():
        write_file(folder / path, content)


def cached_site(name_or_dir: str) -> Path:
    """Export once for each model and version of the page."""
    stored = open_model(name_or_dir)
    digest = hashlib.sha256(f"{__version__} {_SHA512} {stored.config} {_page_files()}".encode())
    for tensor in stored.weights.values():
        digest.update(tensor.double().numpy().tobytes())
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "speechtask"
    folder = cache / f"tutor-{digest.hexdigest()[:16]}"
    cache.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not (folder / "site.json").exists():  # the last file to be written
            logger.info("Building the page in %s. This is done once.", folder)
            with Outputs(folder, "tutor", advice=f"Delete {folder} to build the page again.").locked() as outputs:
                export_web(name_or_dir, outputs.new_staging_folder())
                outputs.publish(index_files=["site.json"])
    return folder


def _page_files() -> dict[str, bytes]:
    paths = [path for path in sorted(PAGE.rglob("*")) if path.is_file() and path.suffix != ".ts"]
    return {path.relative_to(PAGE).as_posix(): path.read_bytes() for path in paths}


def _fetch(name: str, *files: str) -> list[bytes]:
    """Files of an npm package's dist folder. Nothing from the package is run here."""
    if (npm := shutil.which("npm")) is None:
        raise UserError(f"npm is not installed, and the page needs {name} from it. Install Node.js, which has npm.")
    with tempfile.TemporaryDirectory() as scratch:
        command = [npm, "pack", name, "--prefer-offline", "--ignore-scripts", "--loglevel=error"]
        if (done := subprocess.run(command, cwd=scratch, capture_output=True, text=True)).returncode:
            raise UserError(f"npm could not fetch {name}: {first_line(OSError(done.stderr))}")
        (package,) = Path(scratch).glob("*.tgz")
        if hashlib.sha512(package.read_bytes()).digest() != base64.b64decode(_SHA512[name]):
            raise UserError(f"npm gave a copy of {name} with the wrong checksum")
        with tarfile.open(package) as archive:
            members = (archive.extractfile(f"package/dist/{file}") for file in files)
            return [member.read() for member in members if member]
