// One conversation: what became of each message, and each request against the budget.

import { byId, setText, shape, showRows } from "./dom.js";
import { budgetWords, counted, cutWords, dated, endingWords, pretty } from "./words.js";

/**
 * @typedef {{index: number, role: string, tokens: number, fate: string, noted: boolean, recalled: boolean}} Message
 * @typedef {{request_id: string, time_ms: number, original_estimate: number, estimate: number,
 *   effective_budget: number, moved: boolean, resends: number, ending: import("./words.js").Ending}} Step
 * @typedef {Record<string, any> & {messages: Message[], steps: Step[]}} Conversation
 */

const ROLES = ["system", "user", "assistant", "tool"];
const LANE = 32;
/** Room for a label of eight digits. */
const LEFT = 76;
const MIN_BARS = 30;
/** Requests larger than this many budgets run off the top, so that the budget stays readable. */
const MAX_HEIGHT = 3;

/** @param {Conversation} conversation @param {string} sought The start of a request's id, or nothing. */
export function showConversation(conversation, sought) {
  const { id, model, upstream, format, messages, steps, last, notes, recalled } = conversation;
  const excerpts =
    notes + recalled > 0 ? ` It carried ${pretty(notes)} tokens of notes and ${pretty(recalled)} recalled.` : "";
  const undrawn = messages[0]?.index > 0 ? ` The first ${counted(messages[0].index, "message")} are not drawn.` : "";
  setText(byId("title"), `Conversation ${id}`);
  setText(
    byId("facts"),
    `${model} on ${upstream}, in the ${format} format. ${budgetWords(conversation.budget)} The newest request was ` +
      `${endingWords(last.ending).replace("failed", "not served")}. Of its ${counted((messages.at(-1)?.index ?? 0) + 1, "message")}: ` +
      `${cutWords(conversation)}.${excerpts}${undrawn}`,
  );
  drawMessages(messages);
  drawSteps(steps);
  showRows(byId("losses"), losses(messages));
  const rows = steps.toReversed().map((step) => ({
    key: step.request_id,
    className: sought && step.request_id.startsWith(sought) ? "chosen" : "",
    cells: [step.request_id, stepWords(step), dated(step.time_ms)],
  }));
  showRows(byId("steps"), rows);
}

/** @param {Step} step */
function stepWords(step) {
  const resent = step.resends > 0 ? ` after ${counted(step.resends, "resend")}` : "";
  const sizes = `${pretty(step.original_estimate)} tokens, sent as ${pretty(step.estimate)}`;
  return `${sizes}${step.moved ? " with a new cut" : ""}; ${endingWords(step.ending)}${resent}`;
}

/** @param {Message[]} messages */
function losses(messages) {
  /** @type {[string, (message: Message) => boolean][]} */
  const kinds = [
    ["dropped", (it) => it.fate === "dropped"],
    ["cleared", (it) => it.fate === "cleared"],
    ["clipped", (it) => it.fate === "clipped"],
    ["in notes", (it) => it.noted],
    ["recalled", (it) => it.recalled],
  ];
  return kinds.map(([key, isOfKind]) => {
    const found = messages.filter(isOfKind);
    /** @type {number[][]} */
    const runs = [];
    for (const { index } of found) {
      const run = runs.at(-1);
      if (run?.[1] === index - 1) run[1] = index;
      else runs.push([index, index]);
    }
    const numbers = runs.map(([first, last]) => (first === last ? first : `${first}–${last}`)).join(", ");
    const tokens = found.reduce((sum, it) => sum + it.tokens, 0);
    return { key, cells: [key, numbers || "none", numbers && `these messages hold about ${pretty(tokens)} tokens`] };
  });
}

/** @param {Message[]} messages */
function drawMessages(messages) {
  const picture = byId("picture");
  const width = picture.getBoundingClientRect().width;
  const step = (width - LEFT) / Math.max(messages.length, MIN_BARS);
  const largest = Math.max(...messages.map((it) => it.tokens));
  const bottom = ROLES.length * LANE;
  const parts = ROLES.flatMap((role, lane) => [
    shape("line", { x1: LEFT, x2: width, y1: (lane + 1) * LANE, y2: (lane + 1) * LANE }),
    shape("text", { x: LEFT - 6, y: (lane + 1) * LANE - 4 }, role),
  ]);
  messages.forEach(({ index, role, tokens, fate, noted, recalled }, at) => {
    const bar = { x: LEFT + at * step, width: Math.max(0.85 * step, 1) };
    const height = 2 + (LANE - 5) * Math.sqrt(tokens / largest);
    const title = shape("title", {}, `Message ${index}, ${role}, about ${pretty(tokens)} tokens: ${fate}`);
    parts.push(shape("rect", { ...bar, class: fate, y: (ROLES.indexOf(role) + 1) * LANE - height, height }, title));
    if (noted) parts.push(shape("rect", { ...bar, class: "noted", y: bottom + 4, height: 6 }));
    if (recalled) parts.push(shape("rect", { ...bar, class: "recalled", y: bottom + 12, height: 6 }));
  });
  parts.push(shape("text", { x: LEFT - 6, y: bottom + 15 }, "quoted"));
  picture.replaceChildren(...parts);
}

/** @param {Step[]} steps */
function drawSteps(steps) {
  const timeline = byId("timeline");
  const { width, height } = timeline.getBoundingClientRect();
  const budget = steps.at(-1)?.effective_budget ?? 1;
  const top = Math.max(
    1.1 * budget,
    Math.min(Math.max(...steps.map((it) => it.original_estimate)), MAX_HEIGHT * budget),
  );
  const gap = (width - LEFT) / Math.max(steps.length, MIN_BARS);
  /** @param {number} tokens */
  const y = (tokens) => 8 + (height - 24) * (1 - Math.min(tokens / top, 1));
  const grid = [0, budget / 2, budget, 2 * budget].filter((tokens) => tokens <= top);
  const parts = grid.flatMap((tokens) => [
    shape("line", { x1: LEFT, x2: width, y1: y(tokens), y2: y(tokens) }),
    shape("text", { x: LEFT - 6, y: y(tokens) + 4 }, pretty(tokens)),
  ]);
  const line = steps.map((step, at) => {
    const bar = { x: LEFT + at * gap, width: Math.max(0.85 * gap, 1) };
    const sent = step.ending === "served" ? "kept" : "failed";
    for (const [kind, tokens] of Object.entries({ dropped: step.original_estimate, [sent]: step.estimate })) {
      const title = shape("title", {}, `${step.request_id}: ${stepWords(step)}`);
      parts.push(shape("rect", { ...bar, class: kind, y: y(tokens), height: y(0) - y(tokens) }, title));
    }
    if (step.moved) parts.push(shape("rect", { ...bar, class: "moved", y: y(0) + 4, height: 8 }));
    return `${bar.x},${y(step.effective_budget)} ${bar.x + gap},${y(step.effective_budget)}`;
  });
  timeline.replaceChildren(...parts, shape("polyline", { class: "budget", points: line.join(" ") }));
}
