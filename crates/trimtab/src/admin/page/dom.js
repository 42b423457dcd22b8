// Clients choose model names, so everything that reaches the page goes in as text, never as markup.

/** @typedef {{key: string, className?: string, cells: string[], conversation?: string, related?: string[]}} Row */

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** Leaves text that is already right alone, since replacing it would undo the reader's selection.
 * @param {Element} node @param {string} text */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/** @param {string} tag @param {Record<string, string | number>} attributes @param {string | Node} [child] */
export function shape(tag, attributes, child = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, String(value));
  node.append(child);
  return node;
}

/** Brings a list up to date. A row keeps its element, and with that its focus and its selection.
 * @param {HTMLElement} list @param {Row[]} rows */
export function showRows(list, rows) {
  const keys = new Set(rows.map((row) => row.key));
  const items = new Map([...list.querySelectorAll("li")].map((item) => [item.dataset.key ?? "", item]));
  for (const [key, item] of items) if (!keys.has(key)) item.remove();
  // Rows do not move away from under the pointer or the keyboard.
  const mayMove = !list.matches(":focus-within") && !(list.matches(":hover") && matchMedia("(hover)").matches);
  /** @type {Element | null} */
  let next = null;
  for (const row of rows.toReversed()) {
    const item = items.get(row.key) ?? newItem(row);
    if (!item.parentNode || (mayMove && item.nextElementSibling !== next)) list.insertBefore(item, next);
    item.className = row.className ?? "";
    item.querySelector("a")?.setAttribute("href", `#${row.conversation}`);
    row.cells.forEach((text, index) => {
      setText(item.children[index], text);
    });
    showRelated(item, row.related ?? []);
    next = item;
  }
}

/** @param {HTMLElement} item @param {string[]} ids Of the conversations to link to, below the row. */
function showRelated(item, ids) {
  const shown = item.querySelector("nav");
  if ((shown?.textContent ?? "") === ids.join("")) return;
  shown?.remove();
  if (ids.length === 0) return;
  const links = item.appendChild(document.createElement("nav"));
  links.append(...ids.map((id) => Object.assign(document.createElement("a"), { href: `#${id}`, textContent: id })));
  links.onclick = (event) => event.stopPropagation();
}

/** A row that names a conversation leads to that, and its first cell is the link.
 * @param {Row} row */
function newItem(row) {
  const item = document.createElement("li");
  item.dataset.key = row.key;
  item.append(...row.cells.map(() => document.createElement("span")));
  if (row.conversation) {
    const link = document.createElement("a");
    item.firstElementChild?.replaceWith(link);
    item.onclick = (event) => {
      const isSelecting =
        event.target !== link && item.contains(getSelection()?.anchorNode ?? null) && `${getSelection()}`;
      if (isSelecting || event.ctrlKey || event.metaKey || event.shiftKey) return;
      event.preventDefault();
      if (location.hash === link.hash) showDetail();
      else location.hash = link.hash;
    };
  }
  return item;
}

export function showDetail() {
  byId("detail").focus({ preventScroll: true });
  byId(byId("detail").hidden ? "gone" : "detail").scrollIntoView({ block: "start" });
}
