// Loads the model and wires the page's parts together.

import { loadSite } from "./assets.js";
import { Voice } from "./audio/voice.js";
import { Engine } from "./engine.js";
import { makeDrill } from "./practice/drill.js";
import { Course } from "./ui/course.js";
import { byId } from "./ui/dom.js";
import { Prompt } from "./ui/prompt.js";
import { Result } from "./ui/result.js";
import { Sounds } from "./ui/sounds.js";
import { Takes } from "./ui/takes.js";
import { WeakSounds } from "./ui/weak-sounds.js";

export async function main() {
  const site = await loadSite(showProgress);
  byId("loading-note").textContent = "Starting the speech model…";
  const engine = new Engine();
  const tables = await engine.call("start", site.graph, site.runtime, site.tables);
  byId("offline").textContent = (await site.keepOffline()) ? "Saved in this browser: it works offline too." : "";

  const sounds = new Sounds(new Voice(tables.homophones));
  const prompt = new Prompt(engine, sounds);
  const result = new Result(prompt, sounds, tables.aspects);
  const course = new Course(prompt);
  const weakSounds = new WeakSounds(tables.aspects, async (names) => course.startDrill(await makeDrill(names, engine)));
  const takes = new Takes(
    {
      async begin() {
        result.hide();
        await prompt.check();
      },
      async score(clip, source) {
        const started = performance.now();
        const assessment = await engine.call("assess", clip, prompt.text, prompt.corrections);
        course.mark(assessment);
        weakSounds.count(assessment);
        result.show(assessment, clip, source);
        performance.measure("score", { start: started, detail: assessment });
      },
      lock(isBusy) {
        prompt.lock(isBusy);
        byId("library").inert = byId("next", HTMLButtonElement).disabled = isBusy;
      },
    },
    site.captureUrl,
    tables.maxSeconds,
    tables.decoding,
  );
  result.onReadingChanged = (clip, source) => {
    weakSounds.undoCount();
    byId("record").focus({ preventScroll: true });
    takes.take(source, async () => clip);
  };
  prompt.onChange = () => {
    result.hide();
    takes.reset();
    course.show();
  };
  await prompt.restore();
  course.follow();
  byId("loading").hidden = true;
  byId("tutor").hidden = false;
}

/** @param {number} loaded @param {number} total */
function showProgress(loaded, total) {
  byId("loading-bar", HTMLProgressElement).value = loaded / total;
  const percent = Math.floor((100 * loaded) / total);
  byId("loading-note").textContent = `Fetching the speech model: ${percent}%. After this it works offline.`;
}
