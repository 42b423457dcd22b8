// The task and the tool that the examples share: a book that is far too long to fit.

export const model = process.env.MODEL ?? "sim";
export const TASK = "Call read_page until a page ends with DONE, then say how the story went.";
const PAGES = 60;

let page = 0;

/** @returns {string} */
export function readPage() {
  page += 1;
  const lines = Array.from({ length: 60 }, (_, hour) => `On day ${page}, at hour ${hour}, it was still raining.`);
  return lines.join(" ") + (page >= PAGES ? " DONE" : "");
}
