// "Did it help?", as `warmfront status` tells it. A gain is positive here, and is shown in words: "less" or "more".

import { NONE, UNKNOWN, byId, count, counted, duration, element, fill, noted, percent, table, tenantLabel } from "./dom.js";

const SHOWN_AT_FIRST = 5;
const UNKNOWN_TIME = "A time is unknown until the engine’s speed has been measured on enough streamed requests, and for "
  + "answers in which the engine reported no usage.";

export function change(gain, format, less) {
  if (gain === null) return UNKNOWN;
  if (!gain) return NONE;
  return element("span", gain > 0 ? "less" : "more", `${format(Math.abs(gain))} ${gain > 0 ? less : "more"}`);
}

const waiting = (gain) => change(gain, duration, "less");

export function gainOf({ share, seconds_per_request: seconds }) {
  const prefill = `${percent(share)} less prefill`;
  return seconds === null ? prefill : `about ${duration(seconds)} less for each request (${prefill})`;
}

export function showSummary(summary) {
  const { since, requests, seconds, is_partial: isPartial, applications, hits, other_seconds: other } = summary;
  byId("summary-card").hidden = !requests;
  byId("saved").className = seconds === null ? "value unknown" : "value";
  fill(byId("saved"), waiting(seconds));
  const start = new Date(since * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  fill(byId("saved-period"), `${isPartial && seconds !== null ? "As far as known, in" : "In"} ${counted(requests, "request")} since ${start}.`);
  const isNotable = (own, at) => at < SHOWN_AT_FIRST || own.suggestions.length || own.seconds < 0;
  const rest = applications.filter((own, at) => !isNotable(own, at));
  const rows = [
    ...applications.filter(isNotable).map(row),
    rest.length && [noted(counted(rest.length, "more application"), "warmfront status lists all."), "", waiting(rest.reduce((sum, own) => sum + own.seconds, 0))],
    other && ["Other requests", "", waiting(other)],
    hits && ["Answers from the cache", count(hits), waiting(summary.cache_seconds)],
    ["Warmfront’s own delay", "", waiting(summary.proxy_seconds)],
  ];
  fill(byId("summary"), table(["Application", "Requests", "Waiting"], rows.filter(Boolean)));
  fill(byId("summary-note"), `These are estimates. ${isPartial ? UNKNOWN_TIME : ""}`);
}

function row({ tenant, model, title, requests, seconds, suggestions }) {
  const name = title === null ? "No request since the last start" : title || "A prompt without fixed text";
  const cell = noted(name, `${model} · tenant ${tenantLabel(tenant)}`);
  cell.append(...suggestions.map((own) => element("p", "offer", `Open suggestion: ${gainOf(own)}`)));
  return [cell, requests ? count(requests) : "", waiting(seconds)];
}
