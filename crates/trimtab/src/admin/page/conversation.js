// One conversation: what became of each message, and each request against the budget.

import { byId, setText, shape, showRows } from "./dom.js";
import {
  billWords,
  budgetWords,
  counted,
  cutWords,
  dated,
  endingWords,
  mishapWords,
  pretty,
  sizeWords,
  whoWords,
} from "./words.js";

/**
 * @typedef {{index: number, role: string, tokens: number, fate: string, noted: boolean, recalled: boolean}} Message
 * @typedef {{request_id: string, time_ms: number, original_estimate: number, estimate: number,
 *   effective_budget: number, moved: boolean, resends: number, ending: import("./words.js").Ending,
 *   messages: number, cut: number | null, overflow: string | null, client_request_id: string | null,
 *   trace_id: string | null, was_sent: boolean}} Step
 * @typedef {{number: number, request_id: string, time_ms: number, original_estimate: number, estimate: number,
 *   stretches: {first: number, last: number, fate: string}[]}} Cut
 * @typedef {Record<string, any> & {messages: Message[], steps: Step[], cuts: Cut[]}} Conversation
 */

const ROLES = ["system", "user", "assistant", "tool"];
const FATES = ["dropped", "cleared", "clipped"];
/** As in the proxy, fewer characters are not taken for an id. */
const MIN_ID = 4;
const LANE = 32;
/** Room for a label of eight digits. */
const LEFT = 76;
const MIN_BARS = 30;
/** Requests larger than this many budgets run off the top, so that the budget stays readable. */
const MAX_HEIGHT = 3;

/** Shows its newest request, or the one whose id is sought.
 * @param {Conversation} conversation @param {string[]} words Of the search. */
export function showConversation(conversation, words) {
  const { id, model, upstream, format, steps, cuts, last } = conversation;
  /** @param {string | null} id */
  const isSought = (id) => words.some((word) => word.length >= MIN_ID && id?.toLowerCase().startsWith(word));
  const sought = steps.findLast((step) => [step.request_id, step.client_request_id, step.trace_id].some(isSought));
  const older = sought === steps.at(-1) ? undefined : sought;
  const [messages, facts] = older ? asOf(older, conversation) : [conversation.messages, newestWords(conversation)];
  const undrawn = messages[0]?.index > 0 ? ` The first ${counted(messages[0].index, "message")} are not drawn.` : "";
  setText(byId("title"), `Conversation ${id}`);
  setText(
    byId("facts"),
    `${whoWords(model, last.client)} on ${upstream}, in the ${format} format. ${budgetWords(conversation.budget)} ${facts}${undrawn}`,
  );
  setText(byId("bill"), billWords(conversation.bill));
  setText(byId("mishaps"), mishapWords(conversation));
  byId("mishaps").classList.toggle("bad", conversation.failures + conversation.truncations > 0);
  drawMessages(messages);
  drawSteps(steps);
  // What an older request quoted is not remembered.
  showRows(
    byId("losses"),
    losses(messages).filter((row) => !older || FATES.includes(row.key)),
  );
  byId("cut-list").hidden = cuts.length === 0;
  showRows(byId("cuts"), cuts.map((cut, at) => cutRow(cut, cuts[at - 1], conversation.mode, sought)).toReversed());
  const rows = steps.toReversed().map((step) => ({
    key: step.request_id,
    className: step === sought ? "chosen" : "",
    cells: [
      step.request_id,
      stepWords(step),
      [dated(step.time_ms), step.client_request_id, step.trace_id].filter(Boolean).join(", "),
    ],
  }));
  showRows(byId("steps"), rows);
}

/** @param {Conversation} conversation */
function newestWords(conversation) {
  const { last, notes, recalled } = conversation;
  const excerpts =
    notes + recalled > 0 ? ` It carried ${pretty(notes)} tokens of notes and ${pretty(recalled)} recalled.` : "";
  const ending = endingWords(last.ending).replace("failed", "not served");
  return `The newest request was ${ending}. Of its ${counted(last.messages, "message")}: ${cutWords(conversation)}.${excerpts}`;
}

/** An older request's messages with the fates that they had then, and a sentence about it.
 * @param {Step} step @param {Conversation} conversation @returns {[Message[], string]} */
function asOf(step, { messages, cuts, mode }) {
  const cut = cuts.find((it) => it.number === step.cut);
  const opening = `Shown is request ${step.request_id} of ${dated(step.time_ms)}: ${stepWords(step)}.`;
  if (step.cut !== null && !cut) return [[], `${opening} What it lost is no longer known.`];
  const fates = fatesOf(cut);
  const then = messages
    .filter((it) => it.index < step.messages)
    .map((it) => ({ ...it, fate: fates.get(it.index) ?? "kept", noted: false, recalled: false }));
  const counts = Object.fromEntries(
    FATES.map((fate) => [fate, [...fates.values()].filter((it) => it === fate).length]),
  );
  return [then, `${opening} Of its ${counted(step.messages, "message")}: ${cutWords({ ...counts, mode })}.`];
}

/** By the numbers of the messages that it cuts.
 * @param {Cut | undefined} cut */
function fatesOf(cut) {
  /** @type {Map<number, string>} */
  const fates = new Map();
  for (const { first, last, fate } of cut?.stretches ?? []) {
    for (let index = first; index <= last; index++) fates.set(index, fate);
  }
  return fates;
}

/** @param {Cut} cut @param {Cut | undefined} previous @param {string} mode @param {Step | undefined} sought */
function cutRow(cut, previous, mode, sought) {
  const before = fatesOf(previous);
  const news = [...fatesOf(cut)].filter(([index, fate]) => before.get(index) !== fate);
  const parts = FATES.flatMap((fate) => {
    const indexes = news.filter((it) => it[1] === fate).map((it) => it[0]);
    return indexes.length > 0 ? [`${fate} ${indexes.length > 1 ? "messages" : "message"} ${numberWords(indexes)}`] : [];
  });
  const took = parts.join("; ") || "took newer messages at the same places";
  const subject = !previous && cut.number > 1 ? "With the cuts before it, it" : "It";
  return {
    key: cut.request_id,
    className: cut.number === sought?.cut ? "chosen" : "",
    cells: [
      dated(cut.time_ms),
      `${subject} ${mode === "observe" ? "would have " : ""}${took}.`,
      `cut ${cut.number}: ${pretty(cut.original_estimate)} tokens sent as ${pretty(cut.estimate)}, request ${cut.request_id}`,
    ],
  };
}

/** @param {Step} step */
function stepWords(step) {
  const resent = step.resends > 0 ? ` after ${counted(step.resends, "resend")}` : "";
  const overflow =
    { refused: "; refused as too long", truncated: "; truncated by the server" }[step.overflow ?? ""] ?? "";
  return `${sizeWords(step)}${step.moved ? " with a new cut" : ""}${overflow}; ${endingWords(step.ending)}${resent}`;
}

/** Rising numbers as "2–9, 12".
 * @param {number[]} numbers */
function numberWords(numbers) {
  /** @type {number[][]} */
  const runs = [];
  for (const number of numbers) {
    const run = runs.at(-1);
    if (run?.[1] === number - 1) run[1] = number;
    else runs.push([number, number]);
  }
  return runs.map(([first, last]) => (first === last ? first : `${first}–${last}`)).join(", ");
}

/** @param {Message[]} messages */
function losses(messages) {
  const kinds = {
    ...Object.fromEntries(FATES.map((fate) => [fate, messages.filter((it) => it.fate === fate)])),
    "in notes": messages.filter((it) => it.noted),
    recalled: messages.filter((it) => it.recalled),
  };
  return Object.entries(kinds).map(([key, found]) => {
    const numbers = numberWords(found.map((it) => it.index));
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
