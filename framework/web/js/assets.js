// Fetching the site once, and keeping it for a visit without a network.

/** @import { Asset, Manifest } from "./types.js" */
import { sum } from "./numeric.js";
import { Problem } from "./problem.js";

const ROOT = new URL("..", import.meta.url).href;

/** @param {(loaded: number, total: number) => void} onProgress in bytes */
export async function loadSite(onProgress) {
  const listing = await get("site.json");
  /** @type {Manifest} */
  const manifest = await listing.clone().json();
  const assets = [manifest.model, manifest.runtime, manifest.tables];
  let loaded = 0;
  /** @param {number} bytes */
  const advance = (bytes) => {
    loaded += bytes;
    onProgress(loaded, sum(assets.map((asset) => asset.bytes)));
  };
  const [contents, page] = await Promise.all([
    Promise.all(assets.map((asset) => download(asset, advance))),
    Promise.all(manifest.page.map(get)),
  ]);
  const files = new Map(manifest.page.map((path, index) => [path, page[index]]));
  // Held as a blob, so that pressing Record asks the server for nothing.
  const capture = await /** @type {Response} */ (files.get("js/audio/capture.js")).clone().text();
  const captureUrl = URL.createObjectURL(new Blob([capture], { type: "text/javascript" }));

  for (const [index, { path }] of assets.entries()) files.set(path, new Response(contents[index]));
  files.set("site.json", listing); // last, so that what it lists is kept before it is
  const [graph, runtime, tables] = contents;
  return { graph, runtime, tables, captureUrl, keepOffline: () => keep(files) };
}

/** @param {string} path */
async function get(path) {
  const response = await fetch(ROOT + path).catch(() => null);
  if (response?.ok) return response;
  const cause = response ? `the server answered ${response.status}` : "there is no connection";
  throw new Problem(`The file ${path} could not be loaded: ${cause}.`);
}

/** @param {Asset} asset @param {(bytes: number) => void} advance */
async function download({ path, bytes }, advance) {
  const counter = new TransformStream({
    transform(chunk, out) {
      advance(chunk.length);
      out.enqueue(chunk);
    },
  });
  const body = (await get(path)).body?.pipeThrough(counter);
  const content = await new Response(body).arrayBuffer().catch(() => null);
  if (content?.byteLength !== bytes) throw new Problem(`The file ${path} is incomplete.`);
  return content;
}

/**
 * Put the files where offline.js finds them. False where the browser forbids that, as on plain http.
 * @param {Map<string, Response>} files
 */
async function keep(files) {
  try {
    const cache = await caches.open(ROOT); // by address, since a host may have several tutors
    for (const [path, response] of files) {
      if (!(path.startsWith("assets/") && (await cache.match(ROOT + path)))) await cache.put(ROOT + path, response);
    }
    for (const { url } of await cache.keys()) if (!files.has(url.slice(ROOT.length))) await cache.delete(url);
    await navigator.serviceWorker.register(`${ROOT}offline.js`);
    await navigator.serviceWorker.ready;
    return true;
  } catch {
    return false;
  }
}
