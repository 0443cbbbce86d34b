// Takes the token from the link or asks for it, then reads the admin routes until the page is locked.

import { showAdded } from "./added.js";
import { offerDecisions, showDecisions } from "./decisions.js";
import { byId, fill } from "./dom.js";
import { History, requestCount } from "./figures.js";
import { showHealth, showVerdict } from "./health.js";
import { showMode } from "./mode.js";
import { showModels } from "./models.js";
import { forgetPrompts, showPrompts } from "./prompts.js";
import { offerPurge, showPurgeChoices } from "./purge.js";
import { requestsQuery, showRequests } from "./requests.js";
import { showSummary } from "./summary.js";
import { showTimes } from "./times.js";
import { showTraffic } from "./traffic.js";
import { showWelcome } from "./welcome.js";

const REFRESH_SECONDS = 2;
const TIMEOUT_MS = 10000;
const PROMPTS_EVERY = 3; // readings
const WRONG_TOKEN = "That is not the admin token.";

const main = document.querySelector("main");
let visit = null;

class Refused extends Error {}

const pause = () => Math.min(Math.max(Number(new URLSearchParams(location.search).get("refresh")) || REFRESH_SECONDS, 0.05), 60);

async function ask(token, route, method = "GET", order = undefined) {
  const headers = { authorization: `Bearer ${token}` };
  const response = await fetch(route, { method, headers, body: JSON.stringify(order), signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (response.status === 401) throw new Refused(WRONG_TOKEN);
  if (response.ok) return response.json();
  const refusal = await response.json().catch(() => null);
  throw new Error(refusal?.error?.message ?? `${route} answered ${response.status}`);
}

function show({ history }) {
  const recent = history.recent();
  const totals = byId("period").querySelector(":checked").value === "recent" ? recent : history.latest;
  const span = recent.seconds < 90 ? `${Math.round(recent.seconds)} s` : `${Math.round(recent.seconds / 60)} min`;
  fill(byId("recent-label"), `Last ${span}`);
  main.classList.toggle("empty", !requestCount(history.latest));
  byId("requests-card").hidden = !history.latest.latest.length;
  showMode(history.latest.settings);
  showWelcome(history.latest);
  showTraffic(totals, history);
  showAdded(totals);
  showTimes(totals);
  showHealth(totals, history);
  showModels(history.latest.traits);
}

function setOpen(open) {
  main.hidden = byId("controls").hidden = !open;
  byId("gate").hidden = open;
}

function lock(refusal) {
  visit = null;
  setOpen(false);
  forgetPrompts();
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  for (const form of document.forms) form.reset();
  byId("period").elements[0].checked = true;
  for (const part of document.querySelectorAll("[data-filled]")) part.replaceChildren();
  showVerdict("", "");
  fill(byId("refusal"), refusal);
  byId("token").focus();
}

/** Reads some routes, and returns null if a later reading of them has been shown meanwhile. */
async function read(mine, ...routes) {
  const [name] = routes[0].split("?");
  const number = ++mine.readings;
  const bodies = await Promise.all(routes.map((route) => ask(mine.token, route)));
  if (visit !== mine || mine.shown[name] > number) return null;
  mine.shown[name] = number;
  return bodies;
}

async function refreshRequests(mine) {
  const query = requestsQuery();
  const [listed] = query ? (await read(mine, `requests?${query}`)) ?? [] : [{ requests: mine.history.latest.latest }];
  if (listed && query === requestsQuery()) showRequests(listed.requests);
}

async function refreshPrompts(mine) {
  const [learned, decisions, summary] = (await read(mine, "layouts", "suggestions", "savings")) ?? [];
  if (!learned) return;
  showPrompts(learned, mine.history.latest);
  showSummary(summary);
  showDecisions(decisions, summary, mine.history.latest.settings);
  showPurgeChoices(mine.history.latest, learned.layouts);
}

async function refresh(mine, round) {
  const [stats] = (await read(mine, "stats")) ?? [];
  if (!stats) return;
  mine.history.add(stats, performance.now() / 1000);
  if (!document.hidden || !round) await Promise.all([refreshRequests(mine), round % PROMPTS_EVERY || refreshPrompts(mine)]);
  if (visit !== mine) return;
  mine.answered = new Date();
  show(mine);
  main.classList.remove("stale");
  setOpen(true);
}

async function watch(token) {
  if (!/^[ -~]+$/.test(token)) return lock(WRONG_TOKEN); // no header could carry it
  const mine = (visit = { token, history: new History(), readings: 0, shown: {}, answered: null });
  for (let round = 0; visit === mine; round++) {
    try {
      await refresh(mine, round);
    } catch (error) {
      if (visit !== mine) return;
      if (error instanceof Refused) return lock(WRONG_TOKEN);
      if (!mine.answered) return lock(`Warmfront does not answer: ${error.message}.`);
      main.classList.add("stale");
      showVerdict("bad", `No answer since ${mine.answered.toLocaleTimeString()}`);
    }
    await new Promise((resolve) => setTimeout(resolve, 1000 * pause()));
  }
}

/** Carries out an operator's order, and shows its effect. If that reading fails, the next regular one says so. */
async function send(method, route, order) {
  const mine = visit;
  const answer = await ask(mine.token, route, method, order);
  await refreshPrompts(mine).catch(() => {});
  return answer;
}

/** A fragment is never sent to a server. It leaves the address at once, so that no bookmark or shared screen has it. */
function openFromLink() {
  const [, token] = /^#token=(.*)$/.exec(location.hash) ?? [];
  if (token === undefined) return;
  history.replaceState(null, "", location.pathname + location.search);
  watch(new URLSearchParams(`token=${token.replaceAll("+", "%2B").replaceAll("&", "%26")}`).get("token"));
}

byId("gate").addEventListener("submit", (event) => {
  event.preventDefault();
  const token = byId("token").value.trim();
  event.target.reset();
  watch(token);
});
byId("lock").addEventListener("click", () => lock(""));
byId("period").addEventListener("change", () => main.classList.contains("stale") || show(visit));
byId("filter").addEventListener("input", () => refreshRequests(visit).catch(() => {}));
byId("filter").addEventListener("submit", (event) => event.preventDefault());
addEventListener("hashchange", openFromLink);
offerPurge(send);
offerDecisions(send);
openFromLink();
