// Elements and figures as text. A string given to `element` always becomes a text node.

export const UNKNOWN = "unknown";
export const NONE = "–";
const DIGEST_SHOWN = 8;

export const byId = (id) => document.getElementById(id);

export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

export const note = (text) => element("p", "note", text);

export const noted = (text, ...notes) => element("div", "", text, ...notes.filter(Boolean).map(note));

export const state = (tone, text) => element("span", `state ${tone}`, text);

export function figure(id, title, value, ...details) {
  const number = element("p", value === UNKNOWN || value === NONE ? "value unknown" : "value", value);
  number.id = id;
  return element("div", "", element("h3", "", title), number, ...details);
}

/** Gives a node the identity by which a refresh finds it again. */
export function keyed(key, node) {
  node.dataset.key = key;
  return node;
}

/** `action` names what `onAction` does with the value. `label` is for those who do not see what the button is beside. */
export function button(text, action, value, label) {
  const node = keyed(action, element("button", "", text));
  Object.assign(node, { type: "button", value });
  node.dataset.action = action;
  if (label) node.ariaLabel = label;
  return node;
}

export function onAction(action, handler) {
  document.addEventListener("click", ({ target }) => {
    const pressed = target.closest(`[data-action=${action}]`);
    if (pressed) handler(pressed.value, pressed);
  });
}

/** Each cell carries its heading, which a narrow screen shows beside it. */
export function table(headings, rows, keys = []) {
  const cell = (tag, content, column) => {
    const node = element(tag, "", content);
    node.dataset.heading = headings[column];
    return node;
  };
  const row = (tag, cells) => element("tr", "", ...cells.map((content, column) => cell(tag, content, column)));
  const body = rows.map((cells, at) => (keys.length ? keyed(keys[at], row("td", cells)) : row("td", cells)));
  return element("table", "", element("thead", "", row("th", headings)), element("tbody", "", ...body));
}

export function facts(pairs) {
  const rows = pairs.filter(([, value]) => value).map(([name, value]) => [element("dt", "", name), element("dd", "", value)]);
  return element("dl", "facts", ...rows.flat());
}

/** A bar of the stages or kinds in `parts`, each a class, a size and its words. */
export function shareBar(parts) {
  const blocks = parts.map(([kind, size]) => {
    const block = element("span", kind);
    block.style.flexGrow = (1000 * size) / Math.max(...parts.map(([, size]) => size));
    return block;
  });
  return [element("div", "shares", ...blocks), element("ul", "legend", ...parts.map(([kind, , words]) => element("li", kind, words)))];
}

let opener = null;

/** The focus goes back to `from` when the dialog closes. */
export function openDialog(id, from) {
  opener = from;
  byId(id).showModal();
}

const inUse = () => (document.querySelector("dialog[open]") ? opener : document.activeElement);
const identity = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

/** Changes only what differs, so that the focus, a selection and what is unfolded outlive a refresh. */
export function fill(target, ...children) {
  patchChildren(target, element("div", "", ...children));
}

function patchChildren(target, next) {
  const spare = Map.groupBy(target.childNodes, identity);
  const wanted = [...next.childNodes].map((node) => {
    const old = spare.get(identity(node))?.shift();
    return old ? patch(old, node) : node;
  });
  const used = inUse();
  // A row that has the focus stays until the focus leaves it. A node loses the focus when it is moved, too.
  for (const node of [...spare.values()].flat()) {
    if (!(node.nodeName === "TR" && node.contains(used))) node.remove();
  }
  let previous = null;
  for (const node of wanted) {
    const place = previous ? previous.nextSibling : target.firstChild;
    if (node !== place && !node.contains(used)) target.insertBefore(node, place);
    previous = node;
  }
}

function patch(old, next) {
  if (old.isEqualNode(next)) return old;
  if (old.nodeType === Node.TEXT_NODE) return Object.assign(old, { data: next.data });
  for (const name of new Set([...old.getAttributeNames(), ...next.getAttributeNames()])) {
    const value = next.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (name === "style") old.style.cssText = next.style.cssText; // the page's policy forbids the attribute
    else if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  patchChildren(old, next);
  return old;
}

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export const count = (number) => (number < 1e6 ? number.toLocaleString("en") : compact.format(number));

export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export const tenantLabel = (tenant) => (/^[0-9a-f]{32}$/.test(tenant) ? tenant.slice(0, DIGEST_SHOWN) : tenant);

export const perSecond = (rate) => (rate === null ? UNKNOWN : `${compact.format(Number(rate.toFixed(2)))}/s`);

export function percent(share) {
  if (share === null) return UNKNOWN;
  if (share > 0 && share < 0.005) return "<1%";
  return share < 1 && share >= 0.995 ? ">99%" : `${Math.round(share * 100)}%`;
}

export function duration(seconds) {
  if (seconds === null) return UNKNOWN;
  if (seconds >= 7200) return `${(seconds / 3600).toFixed(1)} h`;
  if (seconds >= 180) return `${(seconds / 60).toFixed(1)} min`;
  if (seconds >= 0.9995) return `${seconds.toFixed(seconds < 10 ? 2 : seconds < 100 ? 1 : 0)} s`;
  return `${(seconds * 1000).toFixed(seconds < 0.01 ? 1 : 0)} ms`;
}
