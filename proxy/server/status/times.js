// Waiting for the first token beside generating.

import { byId, count, counted, duration, fill, percent, shareBar, table } from "./dom.js";
import { quantile, ratio, timesOf } from "./figures.js";

const DOMINATES_FROM = 2 / 3;
const KINDS = {
  first_token: "Waiting for the first token",
  generating: "Generating",
  whole: "Whole answer, not streamed",
  hit: "Answer from the cache",
};

export function showTimes(totals) {
  const [waiting, generating] = ["first_token", "generating"].map((name) => timesOf(totals, name).seconds);
  const share = ratio(generating, waiting + generating);
  fill(byId("shares"), ...(share === null ? [] : bar({ waiting: 1 - share, generating: share })));
  const rows = Object.entries(KINDS)
    .map(([name, title]) => [title, timesOf(totals, name)])
    .filter(([, seen]) => seen.count)
    .map(([title, seen]) => [title, count(seen.count), duration(quantile(seen, 0.5)), duration(quantile(seen, 0.95))]);
  fill(byId("times"), rows.length ? table(["", "Answers", "Median", "p95"], rows) : "");
  const capped = totals.capped ? ` ${counted(totals.capped, "answer")} reached the cap.` : "";
  fill(byId("advice"), advice(share) + capped);
}

const bar = (shares) => shareBar(Object.entries(shares).map(([kind, share]) => [kind, share, `${percent(share)} ${kind}`]));

function advice(generating) {
  if (generating === null) return "No engine has streamed an answer, and only a stream shows when its first token came.";
  if (generating < DOMINATES_FROM) return "Warmfront shortens the waiting. It does not speed up generating.";
  return "Most of the time goes into generating, which Warmfront does not speed up. To bound it, set max_output_tokens "
    + "for a model or a tenant.";
}
