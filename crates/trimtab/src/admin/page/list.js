// The list of conversations: its search, its pages, and the group of single requests.

import { byId, setText, showRows } from "./dom.js";
import {
  billWords,
  counted,
  cutWords,
  endingWords,
  mishapWords,
  pretty,
  sizeWords,
  spanWords,
  whoWords,
} from "./words.js";

/** @typedef {{rows: Record<string, any>[], total: number}} Found */

const ROWS_AT_ONCE = 20;
const MINUTE_MS = 60_000;
const DAY_MS = 24 * 60 * MINUTE_MS;
const DATE = /(?<!\S)(\d{4})-(\d\d)-(\d\d)(?!\S)/;
const TIME = /(?<!\S)(\d\d?):(\d\d)(?::\d\d)?(?!\S)/;

export const search = /** @type {HTMLInputElement} */ (byId("search"));
const singles = /** @type {HTMLDetailsElement} */ (byId("singles"));
const shown = { rows: ROWS_AT_ONCE, one_shots: ROWS_AT_ONCE };
/** Whether the group of single requests was last all that there was to show. */
let wasAlone = false;

/** What to ask the proxy for. A date or a time in the search is the reader's local one.
 * @returns {Record<string, string>} */
export function listing() {
  const [date, time] = [search.value.match(DATE), search.value.match(TIME)];
  const words = search.value.replace(DATE, "").replace(TIME, "").trim().toLowerCase();
  const query = { search: words, rows: `${shown.rows}`, one_shots: `${shown.one_shots}` };
  if (!date && !time) return query;
  const from = date ? new Date(+date[1], +date[2] - 1, +date[3]) : new Date();
  from.setHours(Number(time?.[1] ?? 0), Number(time?.[2] ?? 0), 0, 0);
  if (!date && from > new Date()) from.setDate(from.getDate() - 1);
  return { ...query, from: `${+from}`, to: `${+from + (time ? MINUTE_MS : DAY_MS) - 1}` };
}

/** @param {{conversations: Found, one_shots: Found, in_flight: any[]}} report @param {string | undefined} chosen */
export function showConversations({ conversations, one_shots, in_flight }, chosen) {
  const busy = new Set(in_flight.map((it) => it.conversation));
  /** @param {Found} found @param {string} list @param {string} more */
  const show = ({ rows, total }, list, more) => {
    showRows(
      byId(list),
      rows.map((it) => row(it, it.id === chosen, busy.has(it.id))),
    );
    setText(byId(more), `Show more (${pretty(total - rows.length)} left)`);
    byId(more).hidden = total <= rows.length;
  };
  show(conversations, "conversations", "more");
  show(one_shots, "one-shots", "more-one-shots");
  setText(byId("singles-count"), `${counted(one_shots.total, "recent single request")}`);
  singles.hidden = one_shots.total === 0;
  const isAlone = conversations.total === 0 && one_shots.total > 0;
  if (isAlone !== wasAlone) singles.open = wasAlone = isAlone;
  const none = search.value.trim() ? "No recent conversation matches." : "None since trimtab started.";
  setText(byId("no-conversations"), conversations.total + one_shots.total > 0 ? "" : none);
}

/** @param {Record<string, any>} it @param {boolean} isChosen @param {boolean} isBusy */
function row(it, isChosen, isBusy) {
  const isServed = it.last.ending === "served";
  const cuts = `${it.mode === "observe" && it.moves > 0 ? "would have made " : ""}${counted(it.moves, "cut")}`;
  const sentences = [
    `${whoWords(it.model, it.last.client)}: ${counted(it.requests, "request")}, ${cuts}.`,
    billWords(it.bill),
    isServed ? `Now ${cutWords(it)}.` : `The newest ${endingWords(it.last.ending)}.`,
    mishapWords(it),
    isBusy ? "A request is in flight." : "",
  ];
  return {
    key: it.id,
    conversation: it.id,
    className: `${isChosen ? "chosen" : ""} ${it.failures + it.truncations === 0 ? "" : "bad"}`,
    cells: [
      it.id,
      sentences.filter(Boolean).join(" "),
      `${spanWords(it.first_ms, it.last.time_ms)}; its last request had ${sizeWords(it.last)}`,
    ],
  };
}

/** @param {() => void} changed Called when the reader asks for other rows. */
export function onListing(changed) {
  search.oninput = changed;
  byId("more").onclick = () => {
    shown.rows += ROWS_AT_ONCE;
    changed();
  };
  byId("more-one-shots").onclick = () => {
    shown.one_shots += ROWS_AT_ONCE;
    changed();
  };
}
