// The engines, the store, and what has gone wrong.

import { UNKNOWN, byId, count, counted, element, fill, noted, state, table } from "./dom.js";
import { ranked } from "./figures.js";
import { clearFailure } from "./notice.js";
import { ENGINES } from "./words.js";

const FRESH_SECONDS = 60;
const IN_A_ROW = 3;
const LISTED_MODELS = 4;

export function showVerdict(tone, text, detail = "") {
  if (tone !== "bad" && text !== byId("verdict").textContent && !byId("verdict").matches(".good")) clearFailure();
  byId("verdict").className = tone && `state ${tone}`;
  fill(byId("verdict"), text);
  byId("trouble").className = `card wide ${tone}`;
  fill(byId("trouble"), ...(detail ? [detail] : []));
  document.title = tone === "bad" || tone === "poor" ? `${text} · Warmfront` : "Warmfront";
}

export function showHealth(totals, history) {
  const { upstreams, store, workers, answering, now } = history.latest;
  const headings = ["Part", "Kind", "State", "In flight", "Queued", "Models"];
  fill(byId("health"), table(headings, [...upstreams.map((engine) => engineRow(engine, now)), storeRow(store)]));
  fill(byId("faults"), ...tally("Errors", totals.errors), ...tally("Degraded modes", totals.degraded));
  fill(byId("workers"), workers > 1 ? `This page covers ${answering.length} of ${workers} workers.` : "");
  showVerdict(...(engineVerdict(history.latest) ?? ownVerdict(history) ?? ["good", "Healthy"]));
}

/** An engine can pass its health check and still fail its requests. One that answers again is back, unless it keeps failing. */
function condition({ up, fault, calls }, now) {
  if (!up) return ["bad", "down", fault];
  const fresh = calls.filter(([time]) => now - time < FRESH_SECONDS).map(([, failed]) => failed);
  const words = `${calls.filter(([, failed]) => failed).length} of its latest ${counted(calls.length, "request")} failed.`;
  const inARow = calls.length - 1 - calls.findLastIndex(([, failed]) => !failed);
  if (fresh.length && inARow >= IN_A_ROW) return ["bad", "failing", words];
  const spells = fresh.filter((failed, at) => failed && !fresh[at - 1]).length;
  return fresh.at(-1) || spells > 1 ? ["poor", "some errors", words] : ["good", "up"];
}

function engineVerdict({ upstreams, now }) {
  const troubled = upstreams.map((engine) => [engine.url, ...condition(engine, now)]).filter(([, tone]) => tone !== "good");
  const detail = troubled.map(([url, , , words]) => `${url}: ${words}`).join(" ");
  const out = troubled.filter(([, tone]) => tone === "bad").length;
  if (upstreams.every((engine) => !engine.up)) return ["bad", "No engine is up", detail];
  if (out === upstreams.length) return ["bad", "Requests are failing", detail];
  if (out) return ["poor", `${out} of ${upstreams.length} engines down or failing`, detail];
  return troubled.length ? ["poor", "Some requests failed", detail] : null;
}

const isRefused = ({ status }) => status >= 400 && status < 500;

function ownVerdict(history) {
  const { store, workers, answering, latest, now } = history.latest;
  const { errors, degraded } = history.recent(FRESH_SECONDS);
  const modes = ranked(degraded).map(([mode]) => mode).filter((mode) => mode !== "engine_down");
  const last = latest.filter((request) => !["other", "models", "tokenize"].includes(request.route)).slice(0, IN_A_ROW);
  if (!store.healthy) return ["poor", "Redis is failing"];
  if (answering.length < workers) return ["poor", `${answering.length} of ${workers} workers answer`];
  if (errors.overloaded) return ["poor", "Shedding requests"];
  if (last.length === IN_A_ROW && last.every(isRefused) && now - last[0].time < FRESH_SECONDS) {
    return ["poor", "Requests are refused", `The latest ended with the status ${last[0].status}: ${last[0].outcome}.`];
  }
  return modes.length ? ["poor", `Degraded: ${modes.join(", ")}`] : null;
}

function engineRow(view, now) {
  const { url, engine, front, protocol, in_flight: open, queued, models } = view;
  const [tone, text, words] = condition(view, now);
  const more = models.length > LISTED_MODELS ? ` and ${models.length - LISTED_MODELS} more` : "";
  return [
    element("code", "", url),
    noted(ENGINES[front ?? engine] ?? engine, protocol),
    noted(state(tone, text), words),
    count(open),
    count(queued),
    models.slice(0, LISTED_MODELS).join(", ") + more || UNKNOWN,
  ];
}

function storeRow({ kind, healthy }) {
  const now = healthy ? state("good", "up") : noted(state("bad", "failing"), "Requests go on without it.");
  return ["Store", kind === "redis" ? "Redis" : "in memory", now, "", "", ""];
}

function tally(title, counts) {
  const entries = ranked(counts).map(([name, number]) => element("code", "chip", `${name} ${count(number)}`));
  return entries.length ? [element("p", "tally", title, ...entries)] : [];
}
