// Each application's learned prompt, with its static and its moved parts.

import { button, byId, count, counted, element, fill, keyed, note, tenantLabel } from "./dom.js";
import { sum } from "./figures.js";
import { EDITS, PLACES, capitalized } from "./words.js";

const OPEN_AT_FIRST = 2;
const TITLE_LENGTH = 80;
const LEGEND = {
  static: "static",
  stay: "changes, stays",
  "list-order": "sorted",
  "system-end": "end of the system text",
  "message-end": "end of its message",
  "late-system": "later system message",
  "first-message": "first message",
  "last-message": "last message",
};

// Static text has a place only if it comes behind a cut.
const kindOf = (part) => part.place ?? "static";
const isMoved = (part) => part.place && part.place !== "stay";
const keyOf = ({ tenant, model, family }) => JSON.stringify([tenant, model, family]);
let shown = [];

export const forgetPrompts = () => (shown = []);

export const titleOf = ({ phrases, parts, tools }) => phrases[0] ?? parts[0]?.text.slice(0, TITLE_LENGTH) ?? counted(tools, "tool");

export function applicationOf({ application, tenant }) {
  const isOwn = (layout) => [layout.tenant, layout.tenant_name].includes(tenant);
  const named = shown.filter((layout) => [layout.family, ...layout.other_names].includes(application));
  return named.find(isOwn) ?? named[0];
}

/** Prompts that are on the page keep their order, so that none moves under the operator's hand. */
export function showPrompts({ layouts, left_out: leftOut }, { workers, settings }) {
  const kinds = new Set(layouts.flatMap((layout) => layout.parts.map(kindOf)));
  const legend = Object.entries(LEGEND).filter(([kind]) => kinds.has(kind));
  fill(byId("legend"), ...legend.map(([kind, words]) => element("li", kind, words)));
  const more = `${workers > 1 ? "At least " : ""}${counted(leftOut, "more prompt")} not shown.`;
  fill(byId("left-out"), leftOut ? `${more} Those that are rewritten come first, and then the busiest.` : "");
  const before = shown.map(keyOf);
  const rank = (layout) => (before.indexOf(keyOf(layout)) + 1 || before.length + 1) - isChanged(layout) * 1000;
  shown = layouts.toSorted((one, other) => rank(one) - rank(other));
  const entries = shown.map((layout, at) => {
    const entry = element("details", "", element("summary", "", ...heading(layout)), ...drawing(layout, settings));
    entry.open = at < OPEN_AT_FIRST && (isChanged(layout) || !at);
    return keyed(keyOf(layout), entry);
  });
  fill(byId("prompts"), ...(entries.length ? entries : [note("None yet. A prompt shows here after a request with system text.")]));
}

const isChanged = (layout) => layout.rewritten || Object.keys(layout.rewrites).length > 0;

/** What is done besides the moves that the parts show, each with its number of requests. */
function editsOf({ rewrites, orders_tools: ordersTools, role }) {
  const edits = Object.entries({ ...(ordersTools && { "tool-order": 0 }), ...rewrites });
  return edits.filter(([action]) => action in EDITS && !(role === "user" && action === "user-template"));
}

function heading(layout) {
  const { tenant, tenant_name: name, model, role, mode, requests, parts } = layout;
  const moved = parts.filter(isMoved).length;
  const done = [
    ...(moved ? [`${counted(moved, "part")} ${mode === "observe" ? "would move" : "moved"}`] : []),
    ...editsOf(layout).map(([action]) => `${mode === "observe" ? "would be: " : ""}${EDITS[action]}`),
  ];
  const facts = [
    model,
    `tenant ${name ?? tenantLabel(tenant)}`,
    role === "user" && "template in user messages",
    `mode ${mode}`,
    counted(requests, "request"),
    counted(sum(parts.map((part) => part.length)), "character"),
    done.join(", ") || "sent as it comes",
  ];
  return [element("b", "", titleOf(layout)), note(facts.filter(Boolean).join(" · "))];
}

function drawing(layout, settings) {
  const { parts, mode } = layout;
  const of = (...kinds) => parts.filter((part) => kinds.includes(kindOf(part)));
  const behind = (label, moved) => (moved.length ? [element("span", "history", label), ...blocks(moved)] : []);
  const rewritten = [
    ...blocks([...of("static", "stay", "list-order"), ...of("system-end", "message-end")]),
    ...behind("later message", [...of("late-system"), ...of("first-message")]),
    ...behind("history", of("last-message")),
  ];
  const rows = [...editsOf(layout).map((edit) => editRow(edit, layout, settings)), ...parts.map((part) => row(part, layout))];
  return [
    ...(parts.length ? [strip("As sent", blocks(parts))] : []),
    ...(parts.some(isMoved) ? [strip(mode === "observe" ? "Would be" : "Rewritten", rewritten)] : []),
    element("ol", "parts", ...rows),
  ];
}

function strip(title, content) {
  return element("div", "strip", element("span", "note", title), element("div", "", ...content));
}

function blocks(parts) {
  return parts.map((part) => {
    const block = element("span", kindOf(part));
    block.style.flexGrow = part.length;
    block.title = counted(part.length, "character");
    return block;
  });
}

function editRow([action, requests], { tools }, { nonces }) {
  const subject = { nonce: nonces.map((nonce) => `${nonce} …`).join("\n"), "tool-order": counted(tools, "tool") }[action];
  const remark = element("div", "", element("b", "", capitalized(EDITS[action])), note(requests ? `in ${counted(requests, "request")}` : ""));
  return keyed(action, element("li", "edit", element("pre", "", subject ?? ""), remark));
}

function row(part, layout) {
  const place = layout.mode === "observe" && isMoved(part) ? `Would go ${PLACES[part.place].toLowerCase()}` : PLACES[part.place];
  const remark = [
    ...(part.place ? [element("b", "", place)] : []),
    note(part.reason ? `It ${part.reason}.` : ""),
    ...(part.changes ? [] : [note(`Static, ${count(part.length)} characters`)]),
  ];
  const name = part.phrase ?? part.text.slice(0, TITLE_LENGTH);
  const buttons = [
    ...(part.approval ? [button("Revoke", "revoke", part.approval, `Revoke: ${name}`)] : []),
    ...(layout.role === "system" || isMoved(part) ? [button("Pin…", "pin", pinOf(part, layout), `Pin: ${name}`)] : []),
  ];
  return element("li", kindOf(part), element("pre", "", part.text), element("div", "", ...remark), element("div", "actions", ...buttons));
}

/** A mere word or sign may be in any prompt, so its pin also names the application. */
function pinOf({ phrase, is_vague: isVague }, { tenant, tenant_name: name, model, phrases, role }) {
  const application = isVague ? phrases : [];
  return JSON.stringify({ phrase, tenant: name ?? tenant, model, application, mayMove: role === "system" && !isVague });
}
