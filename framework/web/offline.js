// The service worker. The server's page wins while there is one, so a new export is never hidden by an old one.

const worker = /** @type {any} */ (globalThis); // TypeScript cannot load this scope's library beside the page's
const ROOT = worker.registration.scope;
const PATIENCE_MS = 4000;

worker.addEventListener("install", () => worker.skipWaiting());

worker.addEventListener("fetch", (/** @type {any} */ event) => {
  const url = event.request.url.replace(/[?#].*/, "");
  if (url.startsWith(ROOT)) event.respondWith(answer(event.request, url === ROOT ? `${ROOT}index.html` : url));
});

/** @param {Request} request @param {string} url */
async function answer(request, url) {
  const kept = await (await caches.open(ROOT)).match(url);
  if (!kept) return fetch(request);
  if (!url.startsWith(`${ROOT}assets/`)) {
    const stalled = new Promise((resolve) => setTimeout(resolve, PATIENCE_MS));
    const fresh = await Promise.race([fetch(request, { cache: "no-cache" }).catch(() => null), stalled]);
    if (fresh && fresh.status < 400) return fresh;
  }
  return new Response(kept.body, kept); // a copy, since a page may not come from a response that was redirected
}
