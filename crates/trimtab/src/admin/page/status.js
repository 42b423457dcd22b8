// Asks the proxy for its state every second. It holds no connection open, since a browser has only six for all its tabs.

import { showConversation } from "./conversation.js";
import { byId, setText, showDetail, showRows } from "./dom.js";
import { listing, onListing, search, showConversations } from "./list.js";
import {
  amountWords,
  billWords,
  changeWords,
  counted,
  dated,
  eventWords,
  pretty,
  whoWords,
  windowWords,
} from "./words.js";

const POLL_MS = 1000;
const PATIENCE_MS = 3000;
const EVENTS_AT_ONCE = 20;
const MAX_EVENTS = 10_000;
const CONFIRMATION_MS = 2000;

const tokenField = /** @type {HTMLInputElement} */ (byId("token"));

// A token in a URL is typed by a person, for whom a plus is no space.
let token = new URLSearchParams(location.search.replaceAll("+", "%2B")).get("token") ?? sessionStorage.token ?? "";
// Left in the address, it would override one that is typed in later.
sessionStorage.token = token;
history.replaceState(null, "", location.pathname + location.hash);
/** @type {[number, Record<string, any>][]} With their ids, newest first. */
let events = [];
let shownEvents = EVENTS_AT_ONCE;
/** Stands for the conversation as it was last drawn. */
let drawn = "";
/** Answers can overtake each other, and only that to the newest question counts. */
let asked = 0;
let timer = 0;
/** The search that the last answer was to. */
let answered = "";

/** @param {string} text */
function showLink(text) {
  setText(byId("link"), text);
  document.body.classList.toggle("stale", text !== "live");
}

/** @param {import("./words.js").Bill} bill @returns {Record<string, string>} */
function billFigures(bill) {
  const [prefill, ratio] = [{ "tokens of prefill": pretty(bill.prefill_tokens) }, bill.bill_ratio];
  return {
    ...(bill.bill_dollars === null ? prefill : { "input bill": amountWords(bill) }),
    "bill against direct": ratio === null ? "–" : changeWords(ratio),
  };
}

/** @param {Record<string, Record<string, any>>} clients */
function showClients(clients) {
  const rows = Object.entries(clients).map(([name, it]) => ({
    key: name,
    cells: [
      name,
      billWords(it.bill),
      [counted(it.requests, "request"), counted(it.cuts, "cut"), counted(it.failures, "failure")].join(", "),
    ],
  }));
  byId("by-client").hidden = rows.length === 0;
  showRows(byId("clients"), rows);
}

/** @param {Record<string, any>} report */
function showTotals({ totals, unfitted, failures, in_flight }) {
  const cached = totals.reported_cached / totals.reported_tokens;
  const figures = {
    "fitted requests": pretty(totals.requests),
    ...billFigures(totals.bill),
    "overflows avoided": pretty(totals.avoided),
    "overflows recovered": pretty(totals.recovered),
    "cache hits": cached > 0 ? `${Math.round(100 * cached)}%` : "none",
  };
  const list = byId("totals");
  Object.entries(figures).forEach(([name, figure], at) => {
    const pair = list.children[at] ?? list.appendChild(document.createElement("div"));
    if (!pair.firstChild) pair.append(document.createElement("dt"), document.createElement("dd"));
    setText(pair.children[0], name);
    setText(pair.children[1], figure);
  });
  const passed = Object.entries(unfitted).map(([why, count]) => `${pretty(count)} (${why.replaceAll("_", " ")})`);
  setText(byId("unfitted"), passed.length > 0 ? `Requests that passed unfitted: ${passed.join(", ")}` : "");
  byId("no-requests").hidden = totals.requests + passed.length + failures.length + in_flight.length > 0;
  list.hidden = totals.requests === 0;
}

/** @param {{failures: any[], warnings: any[]}} report */
function showTrouble({ failures, warnings }) {
  const rows = [
    ...failures.map(({ cause, times, time_ms, request_id, conversation, conversations, model, client }) => ({
      key: JSON.stringify([cause, model, client]),
      className: "bad",
      conversation,
      related: conversations.length > 1 ? conversations : [],
      cells: [
        counted(times, "failure"),
        cause,
        [
          `last ${dated(time_ms)}`,
          request_id ? `${whoWords(model, client)}, request ${request_id}` : client && `for ${client}`,
        ]
          .filter(Boolean)
          .join(", "),
      ],
    })),
    ...warnings.map(({ text, model, upstream }) => ({
      key: `${text}${model}${upstream}`,
      cells: ["warning", text, model ? `${model} on ${upstream}` : upstream],
    })),
  ];
  byId("trouble").hidden = rows.length === 0;
  showRows(byId("troubles"), rows);
}

/** @param {any[]} requests */
function showInFlight(requests) {
  const rows = requests.map((it) => ({
    key: it.request_id,
    conversation: it.conversation,
    cells: [
      it.conversation,
      `${whoWords(it.model, it.client)} on ${it.upstream}`,
      `since ${dated(it.since_ms)}, request ${it.request_id}`,
    ],
  }));
  byId("flying").hidden = rows.length === 0;
  showRows(byId("in-flight"), rows);
}

/** @param {Record<string, any>} report @param {boolean} isFound Whether the conversation in the address is known. */
function choose({ conversations, one_shots, in_flight }, isFound) {
  const [wanted, [first, second]] = [location.hash.slice(1), [...conversations.rows, ...one_shots.rows]];
  const isBusy = in_flight.some((/** @type {any} */ it) => it.conversation === wanted);
  const why = isBusy
    ? "has its first request in flight"
    : "is gone. Only recent ones are kept, and none from before a restart";
  setText(byId("gone"), wanted && !isFound ? `Conversation ${wanted} ${why}.` : "");
  // The first one is shown until the reader chooses, and a new search that finds one chooses it.
  const isNewSearch = search.value.trim() && search.value !== answered;
  answered = search.value;
  if (first && first.id !== wanted && (!wanted || (isNewSearch && !second))) {
    history.replaceState(null, "", `#${first.id}`);
    poll();
  }
}

/** @param {any[]} windows */
function showWindows(windows) {
  /** @param {any} it */
  const whose = (it) => {
    if (it.clients) return ` for ${it.clients.join(", ")}`;
    const hasRival = windows.some(
      (other) => other !== it && other.model === it.model && other.upstream === it.upstream,
    );
    return hasRival ? " for some callers" : "";
  };
  const rows = windows.map((it) => ({
    key: JSON.stringify([it.upstream, it.model, it.window, it.source]),
    className: it.source === "fallback" ? "bad" : "",
    cells: [
      it.model,
      `${windowWords(it)}${whose(it)}`,
      `on ${it.upstream}, since ${dated(it.since_ms)}${it.is_restored ? ", before the restart" : ""}`,
    ],
  }));
  byId("known").hidden = rows.length === 0;
  showRows(byId("windows"), rows);
}

/** @param {[string, import("./words.js").Ending][]} resends */
function showEvents(resends) {
  const endings = new Map(resends);
  const rows = events.slice(0, shownEvents).map(([id, event]) => ({
    key: String(id),
    conversation: event.conversation,
    cells: [
      event.conversation,
      eventWords(event, endings.get(event.request_id)),
      `${dated(event.time)}, ${whoWords(event.model, event.client)}, request ${event.request_id}`,
    ],
  }));
  showRows(byId("events"), rows);
  byId("no-events").hidden = rows.length > 0;
  byId("older").hidden = events.length <= shownEvents;
}

/** @param {Record<string, any>} status */
function show({ version, base_url, upstreams, report, conversation, events: news }) {
  setText(byId("version"), version);
  setText(byId("export"), `export OPENAI_BASE_URL=${base_url}`);
  setText(byId("export-anthropic"), `export ANTHROPIC_BASE_URL=${new URL(base_url).origin}`);
  setText(byId("export-ollama"), `export OLLAMA_HOST=${new URL(base_url).origin}`);
  setText(byId("upstreams"), `Forwarding to ${upstreams.map((/** @type {string[]} */ it) => it[1]).join(", ")}`);
  events = [...news.toReversed(), ...events].slice(0, MAX_EVENTS);
  showTotals(report);
  showClients(report.clients);
  showTrouble(report);
  showConversations(report, conversation?.id);
  showInFlight(report.in_flight);
  showWindows(report.windows);
  showEvents(report.resends);
  byId("detail").hidden = !conversation?.is_found;
  const drawing = JSON.stringify([conversation?.last, conversation?.is_found, innerWidth, search.value]);
  if (conversation?.is_found && drawing !== drawn) showConversation(conversation, listing().search.split(/\s+/));
  drawn = drawing;
  choose(report, Boolean(conversation));
}

async function poll() {
  const number = ++asked;
  const query = { ...listing(), token, conversation: location.hash.slice(1), after: `${events[0]?.[0] ?? 0}` };
  clearTimeout(timer);
  try {
    const response = await fetch(`status?${new URLSearchParams(query)}`, { signal: AbortSignal.timeout(PATIENCE_MS) });
    const [status, isLocked] = [await response.json(), response.status === 401];
    if (number !== asked) return;
    byId("login").hidden = !isLocked;
    byId("wrong-token").hidden = !token;
    document.querySelector("main")?.toggleAttribute("hidden", isLocked);
    showLink(isLocked ? "locked" : "live");
    if (isLocked) return tokenField.focus();
    show(status);
  } catch (error) {
    showLink(error instanceof DOMException && error.name === "TimeoutError" ? "not answering" : "not reachable");
  }
  if (number === asked) timer = window.setTimeout(poll, POLL_MS);
}

byId("copy").onclick = async () => {
  // Without HTTPS or localhost there is no clipboard, and the selection is the next best thing.
  getSelection()?.selectAllChildren(byId("export"));
  const isCopied = await navigator.clipboard?.writeText(byId("export").textContent).then(
    () => true,
    () => false,
  );
  setText(byId("copy"), isCopied ? "Copied" : "Selected; press Ctrl+C");
  setTimeout(() => setText(byId("copy"), "Copy"), CONFIRMATION_MS);
};
byId("login").onsubmit = (event) => {
  event.preventDefault();
  token = sessionStorage.token = tokenField.value.trim();
  poll();
};
byId("older").onclick = () => {
  shownEvents += 10 * EVENTS_AT_ONCE;
  poll();
};
onListing(poll);
window.onhashchange = async () => {
  await poll();
  // A link from a failure or an event can lead to a conversation that the search leaves out.
  if (byId("detail").hidden && search.value) {
    search.value = "";
    await poll();
  }
  showDetail();
};
poll();
