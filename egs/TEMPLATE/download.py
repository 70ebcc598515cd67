"""Fetch an archive and unpack it into a folder, which appears only once it is complete."""

import argparse
import shutil
import tarfile
import urllib.request
import zipfile
from pathlib import Path

from framework.utils.console import progress, show_logs
from framework.utils.errors import UserError, exit_on_error
from framework.utils.files import atomic_path


def unpack(archive: Path, folder: Path) -> None:
    try:
        if zipfile.is_zipfile(archive):
            shutil.unpack_archive(archive, folder, "zip")
        else:
            with tarfile.open(archive) as tar:
                tar.extractall(folder, filter="data")
    except (tarfile.TarError, zipfile.BadZipFile, EOFError) as error:
        raise UserError(f"cannot unpack {archive}: {error}. Delete it to fetch it again.") from None


def fetch(url: str, path: Path) -> None:
    try:
        with (
            urllib.request.urlopen(url, timeout=60) as response,
            atomic_path(path) as partial,
            partial.open("wb") as file,
        ):
            size = int(response.headers.get("Content-Length", 0))
            with progress(None, path.name, total=size or None, unit="B", unit_scale=True) as bar:
                while block := response.read(1 << 20):
                    bar.update(file.write(block))
            if file.tell() < size:
                raise OSError("the connection was closed early")
    except OSError as error:
        raise UserError(f"cannot download {url}: {error}. If you have the corpus, pass --corpus DIR.") from None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    if args.folder.exists():
        return
    archive, partial = (args.folder.with_name(args.folder.name + suffix) for suffix in (".archive", ".partial"))
    if not archive.exists():
        fetch(args.url, archive)
    unpack(archive, partial)
    partial.rename(args.folder)
    archive.unlink()


if __name__ == "__main__":
    show_logs()
    with exit_on_error():
        main()
