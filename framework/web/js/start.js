// Starts the page, and says what is wrong if it cannot. It imports nothing up front and is not a module, so that it
// still runs when another file is missing or the page was opened from a folder.

(async () => {
  const part = (/** @type {string} */ id) => /** @type {HTMLElement} */ (document.getElementById(id));
  try {
    if (location.protocol === "file:") throw new Error("This page must be opened from a web server, not as a file.");
    const { main } = await import("./main.js").catch(() => {
      throw new Error("A file in the site’s js folder could not be loaded.");
    });
    await main();
  } catch (error) {
    part("loading-title").textContent = "The tutor could not start";
    part("loading-problem").textContent = /** @type {Error} */ (error).message;
    part("loading-bar").hidden = part("loading-note").hidden = true;
    part("retry").hidden = false;
    part("retry").onclick = () => location.reload();
  }
})();
