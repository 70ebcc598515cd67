"""Time the tutor page on a 5 s recording at 48 kHz, from the samples to the result on the page."""

import argparse
import gzip
import json
import shutil
import statistics
import tempfile
import threading
from pathlib import Path

import numpy as np
import soundfile
from playwright.sync_api import expect, sync_playwright

from framework.api.site import cached_site
from framework.api.site_server import local_server
from framework.data.audio import load_audio

SECONDS, RATE = 5, 48000


def time_page(url: str, recording: Path, text: str, runs: int) -> list[float]:
    """Seconds for each run, the first included."""
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(url)
        page.fill("#text", text, timeout=120_000)
        for _ in range(runs):
            page.set_input_files("#file", recording)
            expect(page.locator("#result")).to_be_visible(timeout=60_000)
        entries = page.evaluate("performance.getEntriesByName('score').map((e) => [e.duration, e.detail.status])")
    if [status for _, status in entries] != ["ok"] * runs:
        raise SystemExit("error: the page did not take the recording for this text, so it skipped part of the work")
    return [round(milliseconds / 1000, 3) for milliseconds, _ in entries]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("audio", help="Mandarin speech of about 5 s; it is cut or padded to that")
    parser.add_argument("text", help="what it says")
    parser.add_argument("--model", default="mandarin-tutor")
    parser.add_argument("--runs", type=int, default=9)
    args = parser.parse_args()

    site = cached_site(args.model)
    samples = load_audio(args.audio, RATE)[: SECONDS * RATE]
    with tempfile.TemporaryDirectory() as scratch, local_server(site, 0) as server:
        soundfile.write(path := Path(scratch, "take.wav"), np.pad(samples, (0, SECONDS * RATE - len(samples))), RATE)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        times = time_page(f"http://localhost:{server.server_port}/", path, args.text, args.runs)
        server.shutdown()
    size = sum(len(gzip.compress(file.read_bytes(), 6)) for file in site.rglob("*") if file.is_file())
    figures = {"first_s": times[0], "median_s": statistics.median(times), "slowest_s": max(times)}
    print(json.dumps(figures | {"site_gzipped_mb": round(size / 1e6, 2)}))
