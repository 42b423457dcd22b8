// Says in plain words what the proxy reports.

/** @typedef {"served" | "abandoned" | "interrupted" | {refused: number} | {failed: string}} Ending */
/**
 * @typedef {{bill_ratio: number | null, bill_tokens: number, bill_dollars: number | null, prompt_tokens: number,
 *   prefill_tokens: number}} Bill
 */

/** @type {Record<string, string>} */
const SOURCES = {
  explicit: "set by you",
  provider_model_info: "published by the server",
  catalog: "from the built-in catalog",
  fallback: "only a guess; set the real one with --window",
  overflow_error: "learned from an earlier refusal",
  observed_truncation: "learned from earlier truncations",
  request: "asked for by the client",
};

/** @param {number} number */
export const pretty = (number) => Math.round(number).toLocaleString("en");
/** @param {number} number @param {string} noun */
export const counted = (number, noun) => `${pretty(number)} ${noun}${number === 1 ? "" : "s"}`;
/** @param {number | string} time */
export const dated = (time) => new Date(time).toLocaleString("sv-SE");

/** @param {number} first @param {number} last */
export function spanWords(first, last) {
  const [from, to] = [dated(first), dated(last)];
  const [day] = from.split(" ");
  return from === to ? from : `${from} to ${to.replace(`${day} `, "")}`;
}

/** @param {string | undefined} model @param {string | null | undefined} client */
export const whoWords = (model, client) => `${model || "no model"}${client ? ` for ${client}` : ""}`;

/** @param {Record<string, any>} conversation */
export function mishapWords({ failures, overflows, recovered, truncations }) {
  const unrecovered = overflows - recovered;
  const sentences = [
    failures && `${counted(failures, "request")} failed.`,
    unrecovered && `The upstream refused ${counted(unrecovered, "request")} as too long.`,
    recovered && `trimtab recovered from ${counted(recovered, "overflow")}.`,
    truncations && `The server truncated ${counted(truncations, "request")}.`,
  ];
  return sentences.filter(Boolean).join(" ");
}

/** @param {Bill} bill */
export function amountWords({ bill_dollars: dollars, bill_tokens }) {
  if (dollars === null) return `${pretty(bill_tokens)} full-price tokens`;
  return `$${dollars.toFixed(dollars < 0.1 ? 4 : 2)}`;
}

/** @param {number} ratio */
export function changeWords(ratio) {
  const percent = Math.round(100 * (ratio - 1));
  return percent === 0 ? "the same" : `${Math.abs(percent)}% ${percent < 0 ? "less" : "more"}`;
}

/** Where the history could not have been sent whole, there is no direct bill to compare with.
 * @param {Bill} bill */
export function billWords(bill) {
  const sent = `${pretty(bill.prompt_tokens)} prompt tokens in all`;
  if (bill.prompt_tokens === 0) return "No prompt was accepted.";
  if (bill.bill_ratio === null) {
    const money = bill.bill_dollars === null ? "" : ` Input bill ${amountWords(bill)}.`;
    return `${sent}, with ${pretty(bill.prefill_tokens)} of prefill.${money}`;
  }
  const change = changeWords(bill.bill_ratio);
  return `${sent}. Input bill ${amountWords(bill)}, ${change} ${change === "the same" ? "as" : "than"} direct.`;
}

/** @param {{was_sent: boolean, estimate: number, original_estimate: number}} request */
export function sizeWords({ was_sent, estimate, original_estimate }) {
  return `${pretty(original_estimate)} tokens, ${was_sent ? `sent as ${pretty(estimate)}` : "never sent"}`;
}

/** @param {{window: number, source: string, input_limit?: number | null}} known */
export function windowWords({ window, source, input_limit }) {
  const limit = input_limit ? `, of which the prompt may take ${pretty(input_limit)}` : "";
  return `${pretty(window)} tokens (${SOURCES[source] ?? source})${limit}`;
}

/** @param {Record<string, any>} budget */
export function budgetWords(budget) {
  const window = `a window of ${windowWords({ window: budget.window, source: budget.source })}`;
  let why = `${window} less ${pretty(budget.reserve)} for the reply`;
  if (budget.derived_budget === budget.input_limit) why = `the model's limit on input, within ${window}`;
  if (budget.capped) why = `the cap that max_prompt_tokens sets, within ${window}`;
  return `The budget is ${pretty(budget.effective_budget)} tokens: ${why}.`;
}

/** @param {Record<string, any>} cuts */
export function cutWords(cuts) {
  const rungs = ["dropped", "cleared", "clipped"].filter((rung) => cuts[rung]);
  const parts = rungs.map((rung) => `${counted(cuts[rung], "message")} ${rung}`);
  if (cuts.folded) parts.push(`${counted(cuts.folded, "tool")} folded`);
  const words = parts.join(", ") || "nothing cut";
  return cuts.mode === "observe" && parts.length > 0 ? `observe mode, so sent whole; would have ${words}` : words;
}

/** @param {Ending} ending */
export function endingWords(ending) {
  if (ending === "served") return "served";
  if (ending === "abandoned") return "failed: the client gave up";
  if (ending === "interrupted") return "failed: the reply turned into an error";
  if ("refused" in ending) return `failed: the upstream answered ${ending.refused}`;
  if (ending.failed === "upstream_disconnected") return "failed: the connection to the upstream broke";
  return `failed: ${ending.failed.replaceAll("_", " ")}`;
}

/** @param {Record<string, any>} event @param {Ending | undefined} ending How its request ended, if that met an overflow. */
export function eventWords(event, ending) {
  if (event.event === "context:budget") return budgetWords(event);
  if (event.event === "context:trim") {
    const sizes = `${pretty(event.estimate_before)} tokens to ${pretty(event.estimate_after)}`;
    return `${event.mode === "trim" ? "Cut" : "Would cut"} ${sizes}: ${cutWords(event)}.`;
  }
  const [prompt, window] = [pretty(event.estimate), `The window is taken to be ${pretty(event.window)} tokens.`];
  if (event.kind === "truncated") {
    return `The upstream read only ${pretty(event.reported_tokens)} of about ${prompt} tokens, and said nothing. ${window}`;
  }
  const refusal = `The upstream refused about ${prompt} tokens as too long.`;
  if (!event.resent) return `${refusal} trimtab did not recover, and the client got the error. ${window}`;
  if (!ending) return `${refusal} A smaller request was sent. ${window}`;
  return `${refusal} ${ending === "served" ? "Recovered by a smaller request" : `The resend ${endingWords(ending)}`}. ${window}`;
}
