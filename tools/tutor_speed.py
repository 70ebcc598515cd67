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
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

from framework.api.site import cached_site
from framework.api.site_server import local_server
from framework.data.audio import load_audio

SECONDS, RATE = 5, 48000
SCORES = "return performance.getEntriesByName('score').map((entry) => [entry.duration, entry.detail.status])"


def time_page(url: str, recording: Path, text: str, runs: int) -> list[float]:
    """Seconds for each run, the first included."""
    options = webdriver.ChromeOptions()
    options.add_argument("--headless")
    options.add_argument("--no-sandbox")  # which root cannot have
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        patience = WebDriverWait(driver, timeout=120)
        driver.get(url)
        field = driver.find_element(By.ID, "text")
        patience.until(lambda _: field.is_displayed())
        field.clear()
        field.send_keys(text)
        entries = []
        for _ in range(runs):
            driver.execute_script("performance.clearMeasures()")
            driver.find_element(By.ID, "file").send_keys(str(recording))
            entries += patience.until(lambda _: driver.execute_script(SCORES))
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
