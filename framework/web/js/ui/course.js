/** @import { List } from "../practice/lists.js" */
/** @import { Assessment } from "../types.js" */
/** @import { Prompt } from "./prompt.js" */
import { isWellSaid } from "../practice/hints.js";
import { LISTS } from "../practice/lists.js";
import { Stored } from "../storage.js";
import { byId, make, reveal, span } from "./dom.js";

/** The practice lists, how far the learner is in each, and the Next button. */
export class Course {
  menu = byId("list", HTMLSelectElement);
  /** @type {Stored<List | null>} */
  drill = new Stored("drill", null);
  /** By list and text: true once it was said well, false if it was only tried. @type {Stored<Record<string, Record<string, boolean>>>} */
  marks = new Stored("progress", {});
  shownName = new Stored("list", LISTS[0].name);

  /** @param {Prompt} prompt */
  constructor(prompt) {
    this.prompt = prompt;
    this.menu.onchange = () => {
      this.show();
      byId("phrases").scrollTop = 0;
    };
    byId("next").onclick = () => this.next();
    byId("restart").onclick = () => this.start(this.shown);
    this.fillMenu();
    this.menu.value = this.shownName.value;
  }

  get lists() {
    return this.drill.value ? [this.drill.value, ...LISTS] : LISTS;
  }

  get shown() {
    return this.lists.find(({ name }) => name === this.menu.value) ?? LISTS[0];
  }

  /** The list that has the text, if any does. */
  get current() {
    return [this.shown, ...this.lists].find(({ items }) => Object.hasOwn(items, this.prompt.text));
  }

  fillMenu() {
    this.menu.replaceChildren(...this.lists.map(({ name }) => new Option(name)));
  }

  /** Show the list that has the text. */
  follow() {
    this.menu.value = (this.current ?? this.shown).name;
    this.show();
  }

  /** @param {List} drill */
  startDrill(drill) {
    this.drill.value = drill;
    this.fillMenu();
    this.start(drill);
  }

  /** @param {List} list */
  start(list) {
    this.marks.value = { ...this.marks.value, [list.name]: {} };
    this.pick(list, Object.keys(list.items)[0]);
  }

  /** @param {List} list @param {string} text */
  async pick(list, text) {
    this.menu.value = list.name;
    await this.prompt.replace(text);
    if (document.activeElement !== byId("next")) byId("record").focus({ preventScroll: true });
    const item = byId("phrases").querySelector('[aria-current="true"]');
    if (item instanceof HTMLElement) byId("phrases").scrollTop = item.offsetTop - byId("phrases").clientHeight / 3;
    reveal(byId("position"));
    reveal(byId("prompt"));
  }

  /** After the last item come those that were not yet said well, and after those the next list. */
  next() {
    const list = this.current ?? this.shown;
    const texts = Object.keys(list.items);
    const left = texts.filter((text) => text !== this.prompt.text && !this.marksOf(list)[text]);
    const text = texts[texts.indexOf(this.prompt.text) + 1] ?? left[0];
    const following = LISTS[(LISTS.indexOf(list) + 1) % LISTS.length];
    if (text) this.pick(list, text);
    else this.pick(following, Object.keys(following.items)[0]);
  }

  /** @param {List} list */
  marksOf(list) {
    return this.marks.value[list.name] ?? {};
  }

  /** @param {Assessment} result */
  mark(result) {
    const [list, text] = [this.current, this.prompt.text];
    if (!list || result.status !== "ok") return;
    const marks = this.marksOf(list);
    this.marks.value = { ...this.marks.value, [list.name]: { ...marks, [text]: marks[text] || isWellSaid(result) } };
    this.show();
  }

  show() {
    this.shownName.value = this.shown.name;
    this.showPosition();
    const [list, marks] = [this.shown, this.marksOf(this.shown)];
    const texts = Object.keys(list.items);
    const done = texts.filter((text) => marks[text]).length;
    byId("list-note").textContent = `${list.note} ${done ? `${done} of ${texts.length} said well.` : ""}`;
    byId("restart").hidden = !Object.keys(marks).length;
    byId("phrases").className = texts.some((text) => text.length > 4) ? "long" : "";
    byId("phrases").replaceChildren(...texts.map((text) => make("li", {}, this.item(list, text, marks[text]))));
  }

  showPosition() {
    const [list, text] = [this.current, this.prompt.text];
    const [texts, marks] = list ? [Object.keys(list.items), this.marksOf(list)] : [[], {}];
    const place = texts.every((own) => marks[own]) ? "all said well" : `${texts.indexOf(text) + 1} of ${texts.length}`;
    byId("position").textContent = list ? `${list.name}: ${place}` : "Practice lists";
    byId("meaning").textContent = list?.items[text] ?? "";
    byId("next").hidden = !list;
    byId("steps").replaceChildren(...texts.map((own) => span(`${stateOf(marks[own])} ${own === text ? "here" : ""}`)));
  }

  /** @param {List} list @param {string} text @param {boolean | undefined} mark */
  item(list, text, mark) {
    const sign = make("span", { role: "img", ariaLabel: mark ? "said well" : "tried" }, mark ? "✓" : "•");
    sign.className = `sign ${stateOf(mark)}`;
    const button = make(
      "button",
      { type: "button", value: text, onclick: () => this.pick(list, text) },
      make("span", { lang: "zh-Hans" }, text),
      span("quiet", list.items[text]),
      mark === undefined ? "" : sign,
    );
    button.ariaCurrent = String(text === this.prompt.text);
    return button;
  }
}

/** @param {boolean | undefined} mark */
const stateOf = (mark) => (mark === undefined ? "" : mark ? "good" : "unsure");
