/** @import { Voice } from "../audio/voice.js" */
/** @import { Clip } from "../types.js" */
import { Player } from "../audio/player.js";
import { make } from "./dom.js";

/** The buttons that play something. One sounds at a time, and pressing it again stops it. */
export class Sounds {
  player = new Player();
  /** @type {{button: HTMLElement} | null} */
  current = null;

  /** @param {Voice} voice */
  constructor(voice) {
    this.voice = voice;
    voice.watch((exists) => document.body.classList.toggle("has-voice", exists));
  }

  /** @param {string} label @param {() => Clip} getClip @param {{start?: number, end?: number}} stretch in seconds */
  clipButton(label, getClip, { start, end } = {}) {
    return this.button(label, () => this.player.play(getClip(), start, end));
  }

  /** It is shown only while the device has a voice. @param {string} label @param {string} text */
  voiceButton(label, text) {
    const button = this.button(label, () => this.voice.say(text));
    button.classList.add("needs-voice");
    button.hidden = !text;
    return button;
  }

  /** @param {string} label @param {() => Promise<unknown>} play */
  button(label, play) {
    const button = make("button", { type: "button", className: "play" }, label);
    button.onclick = async () => {
      const wasPlaying = this.current?.button === button;
      this.stop();
      if (wasPlaying) return;
      const turn = { button };
      this.current = turn;
      button.classList.add("playing");
      await play();
      if (this.current === turn) this.stop();
    };
    return button;
  }

  stop() {
    if (!this.current) return;
    this.current.button.classList.remove("playing");
    this.current = null;
    this.player.stop();
    this.voice.stop();
  }
}
