// A practice list made from the sounds that a learner misses.

/** @import { Engine } from "../engine.js" */
/** @import { List } from "./lists.js" */
import { range } from "../numeric.js";
import { soundName } from "./hints.js";
import { DRILL_WORDS, LISTS } from "./lists.js";

const LENGTH = 10;
const LONGEST_WORD = 4;

/** The sounds take turns. @param {string[]} sounds by name, the weakest first @param {Engine} engine @returns {Promise<List>} */
export async function makeDrill(sounds, engine) {
  const listed = LISTS.flatMap(({ items }) => Object.entries(items)).filter(([text]) => text.length <= LONGEST_WORD);
  const words = shuffled([...listed, ...Object.entries(DRILL_WORDS)]);
  const parts = await engine.call(
    "parts",
    words.map(([text]) => text),
  );
  const soundsOf = parts.map((syllables) =>
    syllables.flatMap((own) => own.map((part, aspect) => soundName(aspect, part))),
  );

  /** @type {List["items"]} */
  const items = {};
  for (const sound of range(LENGTH).flatMap(() => sounds)) {
    const found = words.find(([text], index) => !(text in items) && soundsOf[index].includes(sound));
    if (found && Object.keys(items).length < LENGTH) items[found[0]] = `${sound} · ${found[1].split(" · ").at(-1)}`;
  }
  return { name: "Your drill", note: `Words with the sounds that you miss most: ${sounds.join(", ")}.`, items };
}

/** @template Item @param {Item[]} items */
function shuffled(items) {
  const drawn = items.map((item) => ({ item, rank: Math.random() }));
  return drawn.sort((a, b) => a.rank - b.rank).map(({ item }) => item);
}
