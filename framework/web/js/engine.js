/** @import { Calls } from "./worker.js" */
import { Problem } from "./problem.js";

/** The page's end of worker.js. */
export class Engine {
  constructor() {
    this.worker = new Worker(new URL("worker.js", import.meta.url), { type: "module" });
    /** @type {Promise<never>} */
    this.crash = new Promise((_, reject) => {
      this.worker.onerror = () => reject(new Problem("The tutor cannot start in this browser. Try a newer one."));
    });
  }

  /**
   * @template {keyof Calls} Name
   * @param {Name} name @param {Parameters<Calls[Name]>} args
   * @returns {Promise<Awaited<ReturnType<Calls[Name]>>>}
   */
  call(name, ...args) {
    const { port1, port2 } = new MessageChannel();
    this.worker.postMessage({ name, args }, [port2]);
    return new Promise((resolve, reject) => {
      this.crash.catch(reject);
      port1.onmessage = ({ data }) => {
        port1.close();
        if ("problem" in data) reject(new Problem(data.problem));
        else resolve(data.result);
      };
    });
  }
}
