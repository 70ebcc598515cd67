/** A mistake or mishap whose message is written for the learner. */
export class Problem extends Error {}

/** @param {unknown} error */
export function explain(error) {
  if (error instanceof Problem) return error.message;
  console.error(error);
  return `Something went wrong: ${error instanceof Error ? error.message : error}`;
}
