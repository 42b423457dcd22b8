// Clients choose model names, so everything that reaches the page goes in as text, never as markup.

/**
 * @typedef {{request_id: string, time_ms: number, original_estimate: number, estimate: number,
 *   effective_budget: number}} Sizes
 * @typedef {{upstream: string, model: string, source: string, window: number, effective_budget: number,
 *   estimate_error: number | null, requests: number, trimmed: number, recent: Sizes[]}} Model
 */

const POLL_MS = 1000;
const MAX_EVENTS = 100;
const MIN_BARS = 30;
/** Requests larger than this many budgets run off the top, so that the budget stays readable. */
const MAX_HEIGHT = 3;

/** @type {string | undefined} The model that the reader clicked; otherwise the chart shows the latest. */
let chosen;

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
/** @param {number} number */
const pretty = (number) => Math.round(number).toLocaleString("en");
/** @param {Model} model */
const keyOf = (model) => `${model.model} on ${model.upstream}`;

/** @param {string} tag @param {string} text @param {string} [className] */
function element(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

/** @param {string} tag @param {Record<string, string | number>} attributes @param {string | Node} [child] */
function shape(tag, attributes, child = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, String(value));
  node.append(child);
  return node;
}

/** @param {Model[]} models */
function showModels(models) {
  /** @param {Model} model */
  const lastUsed = (model) => model.recent.at(-1)?.time_ms ?? 0;
  const latest = models.toSorted((a, b) => lastUsed(b) - lastUsed(a))[0];
  const charted = models.find((model) => keyOf(model) === chosen) ?? latest;
  byId("no-models").hidden = Boolean(charted);
  byId("models").hidden = byId("requests").hidden = !charted;
  const rows = models.map((model) => {
    const row = element("tr", "", model === charted ? "charted" : "");
    const error = model.estimate_error === null ? "–" : `${(100 * model.estimate_error).toFixed(2)}%`;
    row.append(
      element("td", model.model),
      element("td", model.upstream),
      element("td", model.source, model.source === "fallback" ? "guess" : ""),
      ...[pretty(model.window), pretty(model.effective_budget), error].map((it) => element("td", it, "number")),
      element("td", `${pretty(model.trimmed)} of ${pretty(model.requests)}`, "number"),
    );
    document.querySelectorAll("th").forEach((heading, index) => {
      row.children[index].setAttribute("data-heading", heading.textContent);
    });
    row.onclick = () => {
      chosen = keyOf(model);
      showModels(models);
    };
    return row;
  });
  byId("model-rows").replaceChildren(...rows);
  if (charted) drawChart(charted);
}

/** @param {Model} model */
function drawChart(model) {
  const chart = byId("chart");
  const { width, height } = chart.getBoundingClientRect();
  const left = 58;
  const budget = model.effective_budget;
  const largest = Math.max(...model.recent.map((it) => it.original_estimate));
  const top = Math.max(1.1 * budget, Math.min(largest, MAX_HEIGHT * budget));
  const step = (width - left) / Math.max(model.recent.length, MIN_BARS);
  /** @param {number} tokens */
  const y = (tokens) => 8 + (height - 14) * (1 - Math.min(tokens / top, 1));

  const grid = [0, budget / 2, budget, 2 * budget].filter((tokens) => tokens <= top);
  const parts = grid.flatMap((tokens) => [
    shape("line", { class: "grid", x1: left, x2: width, y1: y(tokens), y2: y(tokens) }),
    shape("text", { x: left - 6, y: y(tokens) + 4 }, pretty(tokens)),
  ]);
  const line = model.recent.map((sizes, index) => {
    const x = left + index * step;
    const note = `${pretty(sizes.original_estimate)} tokens, sent as ${pretty(sizes.estimate)} (${sizes.request_id})`;
    for (const [kind, tokens] of Object.entries({ cut: sizes.original_estimate, sent: sizes.estimate })) {
      const box = { class: kind, x, width: 0.8 * step, y: y(tokens), height: y(0) - y(tokens) };
      parts.push(shape("rect", box, shape("title", {}, note)));
    }
    return `${x},${y(sizes.effective_budget)} ${x + step},${y(sizes.effective_budget)}`;
  });
  chart.replaceChildren(...parts, shape("polyline", { class: "budget", points: line.join(" ") }));
  byId("charted").textContent = `to ${keyOf(model)}, in tokens`;
}

/** @param {Record<string, any>} event */
function describe(event) {
  if (event.event === "context:budget") {
    const derivation = `a window of ${pretty(event.window)} (${event.source}) less ${pretty(event.reserve)} for the reply`;
    return `${pretty(event.effective_budget)} tokens: ${derivation}${event.capped ? ", capped" : ""}`;
  }
  if (event.event === "context:trim") {
    const rungs = ["dropped", "cleared", "clipped"].filter((rung) => event[rung]);
    const sizes = `${pretty(event.estimate_before)} tokens to ${pretty(event.estimate_after)}`;
    return `${event.mode === "trim" ? "Cut" : "Would cut"} ${sizes}: ${rungs.map((rung) => `${event[rung]} ${rung}`).join(", ")}`;
  }
  const learned = `the window is taken to be ${pretty(event.window)}${event.resent ? "; resent" : ""}`;
  return `The upstream ${event.kind} about ${pretty(event.estimate)} tokens; ${learned}`;
}

/** @param {MessageEvent<string>} message */
function showEvent(message) {
  const event = JSON.parse(message.data);
  const kind = event.event.replace("context:", "");
  const item = element("li", "", kind);
  item.append(
    element("time", new Date(event.time).toLocaleTimeString("en-GB")),
    element("b", kind),
    element("span", describe(event)),
    element("span", `${event.model} · request ${event.request_id}`, "detail"),
  );
  const list = byId("events");
  list.prepend(item);
  list.children[MAX_EVENTS]?.remove();
  byId("no-events").hidden = true;
}

async function poll() {
  const link = byId("link");
  try {
    const status = await (await fetch(`models${location.search}`)).json();
    const line = `export OPENAI_BASE_URL=${status.base_url}`;
    // Replacing the text would undo the reader's selection of it.
    if (byId("export").textContent !== line) byId("export").textContent = line;
    byId("version").textContent = status.version;
    showModels(status.models);
    link.textContent = link.className = "live";
  } catch {
    Object.assign(link, { textContent: "not reachable", className: "" });
  }
  setTimeout(poll, POLL_MS);
}

byId("copy").onclick = async () => {
  // Without HTTPS or localhost there is no clipboard, and the selection is the next best thing.
  getSelection()?.selectAllChildren(byId("export"));
  await navigator.clipboard?.writeText(byId("export").textContent);
};
new EventSource(`events${location.search}`).onmessage = showEvent;
poll();
