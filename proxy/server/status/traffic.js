// The four tiles, and why prompts lose their prefix.

import { NONE, byId, count, counted, duration, element, figure, fill, note, noted, perSecond, percent } from "./dom.js";
import { hitRate, predictedReuse, quantile, ranked, ratio, reportedReuse, requestCount, timesOf } from "./figures.js";
import { sparkline } from "./sparkline.js";
import { CAUSES } from "./words.js";

export function showTraffic(totals, history) {
  fill(byId("tiles"), ...tiles(totals, history));
  fill(byId("causes"), ...causes(totals));
  const rewrites = ranked(totals.rewrites).map(([action, number]) => `${action} ${count(number)}`);
  fill(byId("rewrites"), `Rewrites: ${rewrites.join(" · ") || "none"}`);
}

const shown = (value, format) => (value === null ? NONE : format(value));

function tiles(totals, history) {
  const trend = history.trend();
  const line = (read, format, top) => sparkline(trend.map(([age, growth]) => [age, read(growth)]), format, top);
  const { hit = 0, miss = 0, bypass = 0 } = totals.answered;
  const [reuse, source] = history.latest.tokens.engine_reported
    ? [reportedReuse, "of prompt tokens, as engines report"]
    : [predictedReuse, "predicted: no engine has reported any"];
  const has = (name) => timesOf(history.latest, name).count;
  const [kind, title] = has("whole") && !has("first_token") ? ["whole", "Whole answer"] : ["first_token", "First token"];
  const time = (period, share = 0.5) => quantile(timesOf(period, kind), share);
  const rate = (growth) => ratio(requestCount(growth), growth.seconds);
  const failed = element("span", totals.failed ? "bad" : "", `${count(totals.failed)} failed`);
  const abandoned = totals.abandoned ? `, ${count(totals.abandoned)} abandoned` : "";
  return [
    figure(
      "first-token", `${title} from an engine`, shown(time(totals), duration),
      note(`median of ${counted(timesOf(totals, kind).count, "answer")}; p95 ${shown(time(totals, 0.95), duration)}`),
      line(time, duration),
    ),
    figure("reuse", "Prefix reuse", shown(reuse(totals), percent), note(source), line(reuse, percent, 1)),
    figure(
      "hit-rate", "Cache hit rate", shown(hitRate(totals), percent),
      note(`${count(hit)} of ${counted(hit + miss, "cacheable answer")}`), line(hitRate, percent, 1),
    ),
    figure(
      "requests", "Requests", count(requestCount(totals)),
      element("p", "note", failed, `${abandoned}, ${count(bypass)} not cacheable`), line(rate, perSecond),
    ),
  ];
}

function causes(totals) {
  const found = ranked(totals.prefix_losses);
  if (!found.length) return [note("No prompt would have lost its prefix.")];
  return found.map(([cause, number]) => {
    const bar = element("div", "bar");
    bar.style.width = `${(100 * number) / found[0][1]}%`;
    return element("div", "cause", noted(...(CAUSES[cause] ?? [cause])), element("b", "", count(number)), bar);
  });
}
