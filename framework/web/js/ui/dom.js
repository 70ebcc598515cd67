const GAP = 8; // pixels

/**
 * @template {HTMLElement} [Kind=HTMLElement]
 * @param {string} id @param {new () => Kind} [kind] @returns {Kind}
 */
export function byId(id, kind) {
  const found = document.getElementById(id);
  if (!(found instanceof (kind ?? HTMLElement))) throw new Error(`the page has no #${id}`);
  return /** @type {Kind} */ (found);
}

/**
 * Strings become text nodes, so nothing that a learner types is ever read as markup.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Partial<HTMLElementTagNameMap[Tag]>} properties @param {(Node | string)[]} children
 */
export function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** @param {string} className @param {(Node | string)[]} children */
export const span = (className, ...children) => make("span", { className }, ...children);

/** Nothing for typed pinyin, which is shown as pinyin already. @param {string} written @param {boolean} isRead */
export function writtenForm(written, isRead) {
  const isPinyin = isRead && /^\p{Script=Latin}/u.test(written);
  return isPinyin ? [] : [make("span", { className: "written", lang: "zh-Hans" }, written)];
}

/** Scroll until it is clear of the buttons at the foot of the screen. If it is too tall, its start wins. @param {Element} element */
export function reveal(element) {
  const { top, bottom } = element.getBoundingClientRect();
  const floor = innerHeight - byId("actions").offsetHeight - GAP;
  scrollBy(0, Math.min(Math.max(bottom - floor, 0), top - GAP));
}
