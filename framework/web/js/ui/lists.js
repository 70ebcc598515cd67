/** @import { Prompt } from "./prompt.js" */
import { LISTS } from "../text/practice.js";
import { byId, make, span } from "./dom.js";

/** @param {Prompt} prompt */
export function showLists(prompt) {
  const [menu, phrases] = [byId("list", HTMLSelectElement), byId("phrases")];
  const markCurrent = () => {
    for (const button of phrases.querySelectorAll("button")) button.ariaCurrent = String(button.value === prompt.text);
  };
  /** @param {string} text */
  const pick = (text) => {
    prompt.text = text;
    byId("record").focus();
  };
  const show = () => {
    const { note, items } = LISTS[menu.selectedIndex];
    byId("list-note").textContent = note;
    const buttons = Object.entries(items).map(([text, meaning]) =>
      make(
        "button",
        { type: "button", value: text, onclick: () => pick(text) },
        make("span", { lang: "zh-Hans" }, text),
        span("quiet", meaning),
      ),
    );
    phrases.replaceChildren(...buttons.map((button) => make("li", {}, button)));
    phrases.className = buttons.some(({ value }) => value.length > 4) ? "long" : "";
    phrases.scrollTop = 0;
    markCurrent();
  };
  menu.append(...LISTS.map(({ name }) => new Option(name)));
  menu.onchange = show;
  prompt.input.addEventListener("input", markCurrent);
  show();
}
