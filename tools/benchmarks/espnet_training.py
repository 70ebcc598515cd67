"""ESPnet's 9M Conformer-CTC, trained against the clock in a lean loop. Its clock counts the training steps alone.

It reads a ``Contest`` from the JSON file that it is given, and writes its transcripts at intervals beside that file.
Run again, it continues from its last checkpoint.
"""

import copy
import json
import random
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from espnet2.schedulers.warmup_lr import WarmupLR

from tools.benchmarks.peers import espnet_batch, espnet_model
from tools.benchmarks.works import CONFORMER_9M, LETTERS, Clip, Contest

RATES = (1.25e-4, 2.5e-4, 5e-4)
TRIAL_SHARE = 1 / 15  # of the whole time, for each rate; the best one's trial is the start of its run
WARMUP_STEPS = 300
BATCH_SECONDS = 40
CHECKPOINTS = 30
SCORED_EVERY = 3  # checkpoints
AVERAGED = 3  # at the end, as ESPnet averages its best weights


def by_length(clips: list[Clip]) -> list[list[Clip]]:
    batches: list[list[Clip]] = []
    for clip in sorted(clips, key=lambda clip: -clip.seconds):
        if batches and (len(batches[-1]) + 1) * batches[-1][0].seconds <= BATCH_SECONDS:
            batches[-1].append(clip)
        else:
            batches.append([clip])
    return batches


class Run:
    """Adam and WarmupLR as in ESPnet's LibriSpeech recipes, fitted to a run of a dozen epochs.

    The warm-up is short, and there is no SpecAugment: with the recipes' masks, the trials end at a higher loss.
    """

    def __init__(self, rate: float, clips: list[Clip], folder: Path) -> None:
        torch.manual_seed(0)
        self.model = espnet_model(CONFORMER_9M, None)
        self.optimizer = torch.optim.Adam(self.model.parameters(), rate, weight_decay=1e-6, fused=True)
        self.scheduler = WarmupLR(self.optimizer, WARMUP_STEPS)
        self.rate, self.batches, self.path = rate, by_length(clips), folder / f"espnet_{rate:g}.pt"
        self.step, self.seconds, self.recent = 0, 0.0, list[dict[str, Any]]()
        if self.path.exists():
            *states, self.step, self.seconds, self.recent = torch.load(self.path)
            for part, state in zip((self.model, self.optimizer, self.scheduler), states, strict=True):
                part.load_state_dict(state)

    def train_until(self, seconds: float) -> None:
        if self.seconds >= seconds:
            return
        self.model.train()
        started = time.process_time() - self.seconds
        while time.process_time() - started < seconds:
            epoch, index = divmod(self.step, len(self.batches))
            torch.manual_seed(self.step)
            batch = random.Random(epoch).sample(self.batches, len(self.batches))[index]
            self.model(**espnet_batch(batch))[0].sum().backward()
            if torch.nn.utils.clip_grad_norm_(self.model.parameters(), 5.0).isfinite():
                self.optimizer.step()
                self.scheduler.step()
            self.optimizer.zero_grad()
            self.step += 1
        self.seconds = time.process_time() - started
        self.recent = [*self.recent, copy.deepcopy(self.model.state_dict())][-AVERAGED:]
        states = [part.state_dict() for part in (self.model, self.optimizer, self.scheduler)]
        torch.save([*states, self.step, self.seconds, self.recent], partial := self.path.with_suffix(".partial"))
        partial.replace(self.path)
        print(f"ESPnet at {self.rate:g}: step {self.step}, {self.seconds / 60:.0f} minutes", file=sys.stderr)

    def average_recent(self) -> None:
        means = {name: sum(each[name] for each in self.recent) / len(self.recent) for name in self.recent[0]}
        self.model.load_state_dict(means)

    @torch.no_grad()
    def decode(self, clips: list[Clip]) -> Iterator[tuple[float, str]]:
        """Each clip's CTC loss and greedy transcript. One at a time, since padding changes this model's output."""
        self.model.eval()
        for clip in clips:
            batch = espnet_batch([clip])
            frames, lengths = self.model.encode(batch["speech"], batch["speech_lengths"])
            labels = torch.unique_consecutive(self.model.ctc.argmax(frames)[0]).tolist()
            text = "".join(LETTERS[label] for label in labels if label).replace("<space>", " ")
            yield float(self.model.ctc(frames, lengths, batch["text"], batch["text_lengths"])), text

    def valid_loss(self, clips: list[Clip]) -> float:
        return sum(loss for loss, _ in self.decode(clips)) / len(clips)


def main() -> None:
    torch.set_num_threads(1)
    description = Path(sys.argv[1])
    contest, folder = Contest.read(description), description.parent
    path, seconds = folder / "espnet.json", 60 * contest.peer_minutes
    results = json.loads(path.read_text()) if path.exists() else {"trials": {}, "points": {}}

    for rate in RATES:
        if str(rate) not in results["trials"]:
            run = Run(rate, contest.train, folder)
            run.train_until(TRIAL_SHARE * seconds)
            results["trials"][str(rate)] = run.valid_loss(contest.valid)
            path.write_text(json.dumps(results))

    run = Run(float(min(results["trials"], key=results["trials"].get)), contest.train, folder)
    for number in range(1, CHECKPOINTS + 1):
        run.train_until(seconds * number / CHECKPOINTS)
        if number % SCORED_EVERY or str(number) in results["points"]:
            continue
        if number == CHECKPOINTS:
            last_loss = run.valid_loss(contest.valid)
            run.average_recent()
            if run.valid_loss(contest.valid) > last_loss:
                run.model.load_state_dict(run.recent[-1])
        texts = [text for _, text in run.decode(contest.test)]
        results["points"][str(number)] = dict(minutes=run.seconds / 60, step=run.step, texts=texts)
        path.write_text(json.dumps(results))


if __name__ == "__main__":
    main()
