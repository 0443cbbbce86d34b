// The requests of all workers: the latest, the slowest or the failed ones. Each opens with its details.

import {
  NONE, UNKNOWN, button, byId, count, counted, duration, element, facts, fill, note, noted, onAction, openDialog, percent,
  shareBar, state, table, tenantLabel,
} from "./dom.js";
import { applicationOf, titleOf } from "./prompts.js";
import { CAUSES, EDITS, PLACES, capitalized } from "./words.js";

const SHOWN_AT_FIRST = 6;
const SHOWN_IN_ALL = 200;
const HEADINGS = ["Time", "Model", "Outcome", "First token", "Reused", "Rewrite", "Prefix lost to"];
const STAGES = { queue: "Queue", proxy: "Warmfront", prefill: "Prefill", writing: "Writing", engine: "Prefill and writing" };

const keyOf = ({ time, id }) => `${time} ${id}`;
const hasFailed = ({ outcome }) => outcome !== "ok" && outcome !== "client_left";
const causeOf = ({ cause }) => CAUSES[cause]?.[0] ?? cause;
let listed = new Map();

const limit = () => (byId("all-requests").checked ? SHOWN_IN_ALL : SHOWN_AT_FIRST);

/** Empty while the few latest requests will do, which come with the statistics. */
export function requestsQuery() {
  const query = { show: byId("show").value, find: byId("find").value, limit: limit() };
  return query.show === "latest" && !query.find && query.limit === SHOWN_AT_FIRST ? "" : `${new URLSearchParams(query)}`;
}

export function showRequests(found) {
  const requests = found.slice(0, limit());
  const rows = table(HEADINGS, requests.map(row), requests.map(keyOf));
  fill(byId("latest"), requests.length ? rows : note("No such request is kept."));
  const all = new Map([...listed, ...requests.map((request) => [keyOf(request), request])]);
  listed = new Map([...byId("latest").querySelectorAll("button")].map(({ value }) => [value, all.get(value)]));
}

function when({ time }) {
  const date = new Date(time * 1000);
  return date.toDateString() === new Date().toDateString() ? date.toLocaleTimeString() : date.toLocaleString();
}

function row(request) {
  const { first_token: first, prompt_tokens: prompt, cached_tokens: cached, rewrite, would_rewrite: would } = request;
  return [
    button(when(request), "open", keyOf(request), `${when(request)}: details`),
    noted(request.model || NONE, [request.route, request.tenant && tenantLabel(request.tenant)].filter(Boolean).join(" · ")),
    outcome(request),
    noted(first === null ? NONE : duration(first), `all in ${duration(request.duration)}`),
    cached === null || prompt === null ? "" : noted(count(cached), `of ${count(prompt)} tokens`),
    would.length ? noted("none", `would be ${would.join(", ")}`) : rewrite.join(", ") || "none",
    request.lost_tokens ? noted(causeOf(request) ?? "The engine", `about ${counted(request.lost_tokens, "token")}`) : "",
  ];
}

function outcome(request) {
  const { outcome, status, cache, cache_detail: detail, capped } = request;
  if (hasFailed(request)) return noted(state("bad", status >= 400 ? `failed, ${status}` : "broken off"), outcome);
  if (outcome === "client_left") return state("poor", "abandoned");
  const notes = [cache === "bypass" && detail, request.collapsed && "shared a call", capped && "reached the cap"];
  return noted(state("good", cache), notes.filter(Boolean).join(", "));
}

function reuse({ prompt_tokens: prompt, cached_tokens: cached, upstream }) {
  if (!upstream) return null;
  if (!prompt || cached === null) return noted(UNKNOWN, "The engine gave no count.");
  return `${count(cached)} of ${counted(prompt, "prompt token")} (${percent(cached / prompt)})`;
}

function loss(request) {
  const { lost_tokens: lost, cause, cause_at: at } = request;
  const where = cause && `${causeOf(request)}, at ${at}.`;
  if (!request.upstream) return null;
  if (lost === null) return noted(UNKNOWN, where && `As the client sent it: ${where}`);
  if (!lost) return "None";
  return noted(`About ${counted(lost, "token")} read again`, where || "The engine no longer held them, or could not resume there.");
}

function changes(request) {
  const actions = [...request.rewrite, ...request.would_rewrite];
  const parts = applicationOf(request)?.parts ?? [];
  const moves = request.moves.map(([place, length]) => {
    const named = parts.filter((part) => part.place === place && part.phrase && !part.is_vague);
    const text = named.length === 1 ? ` with “${named[0].phrase}”` : "";
    return `${PLACES[place]}: ${counted(length, "character")}${text}`;
  });
  const edits = actions.filter((action) => !request.moves.some(([place]) => place === action));
  const lines = [...moves, ...edits.map((action) => capitalized(EDITS[action] ?? PLACES[action] ?? action))];
  const observed = request.would_rewrite.length ? [note("Only observed: the prompt went on as it came.")] : [];
  return lines.length ? element("div", "", ...lines.map((line) => element("p", "", line)), ...observed) : "Nothing";
}

function details(request) {
  const { times, upstream, attempts, output_tokens: output, first_token: first } = request;
  const stages = Object.entries(STAGES).filter(([stage]) => times[stage] !== null);
  const application = applicationOf(request);
  return [
    ...shareBar(stages.map(([stage, name]) => [stage, times[stage], `${name} ${duration(times[stage])}`])),
    note(times.prefill === null ? "" : "Prefill includes the engine’s own queue, and loading the model."),
    facts([
      ["Outcome", outcome(request)],
      ["Time", `${first === null ? "" : `first token after ${duration(first)}, `}all in ${duration(request.duration)}`],
      ["Reused", reuse(request)],
      ["Prefix lost", loss(request)],
      ["Moved", upstream && changes(request)],
      ["Written", output !== null && counted(output, "token")],
      ["Application", application && titleOf(application)],
      ["Model", request.model],
      ["Engine", upstream && noted(upstream, attempts > 1 && `Attempt ${attempts}. The earlier ones count as Warmfront’s time.`)],
      ["Tenant", request.tenant && tenantLabel(request.tenant)],
      ["Id", element("code", "", request.id)],
    ]),
  ];
}

onAction("open", (key, pressed) => {
  fill(byId("request-title"), `Request at ${when(listed.get(key))}`);
  fill(byId("request-details"), ...details(listed.get(key)));
  openDialog("request", pressed);
});
byId("latest").addEventListener("click", ({ target }) => {
  if (!target.closest("button") && getSelection().isCollapsed) target.closest("tr")?.querySelector("button")?.click();
});
