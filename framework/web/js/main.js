// Loads the model and wires the page's parts together.

/** @import { Clip } from "./types.js" */
import { loadSite } from "./assets.js";
import { Engine } from "./engine.js";
import { byId } from "./ui/dom.js";
import { showLists } from "./ui/lists.js";
import { Prompt } from "./ui/prompt.js";
import { hideResult, showResult } from "./ui/result.js";
import { Takes } from "./ui/takes.js";
import { recordSounds, showWeakSounds } from "./ui/weak-sounds.js";

export async function main() {
  const site = await loadSite(showProgress);
  byId("loading-note").textContent = "Starting the speech model…";
  const engine = new Engine();
  const { maxSeconds } = await engine.call("start", site.graph, site.runtime, site.tables);
  byId("offline").textContent = (await site.keepOffline()) ? "Saved in this browser: it works offline too." : "";

  const prompt = new Prompt(engine, hideResult);
  /** @param {Clip} clip */
  async function score(clip) {
    const started = performance.now();
    const result = await engine.call("assess", clip, prompt.text, prompt.corrections);
    showResult(result, clip);
    recordSounds(result);
    performance.measure("score", { start: started, detail: result });
  }
  new Takes(prompt, score, site.captureUrl, maxSeconds);
  showLists(prompt);
  showWeakSounds();
  await prompt.refresh();
  byId("loading").hidden = true;
  byId("tutor").hidden = false;
}

/** @param {number} loaded @param {number} total */
function showProgress(loaded, total) {
  byId("loading-bar", HTMLProgressElement).value = loaded / total;
  const percent = Math.floor((100 * loaded) / total);
  byId("loading-note").textContent = `Fetching the speech model: ${percent}%. After this it works offline.`;
}
