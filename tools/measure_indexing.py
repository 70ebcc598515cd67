"""Time the indexing of data directories, as at a training run's first start. It also runs with release 0.2.0."""

import argparse
import tempfile
import time
from pathlib import Path

from framework.data.indexing import Selection, read_corpus


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, metavar="DIR")
    for folder in parser.parse_args().folders:
        with tempfile.TemporaryDirectory() as cache:
            began = time.perf_counter()
            corpus = read_corpus([folder], Path(cache, "clips"), Selection(0.05, 60, data_files=["text"]))
            microseconds = 1e6 * (time.perf_counter() - began) / corpus.clips
        print(f"{folder}: {corpus.clips} clips, {microseconds:.0f} µs each, fingerprint {corpus.fingerprint}")


if __name__ == "__main__":
    main()
