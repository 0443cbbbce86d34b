// The work that engines were spared.

import { byId, count, counted, figure, fill, note, percent } from "./dom.js";
import { sum } from "./figures.js";
import { change } from "./summary.js";

const tokens = (gain) => change(gain, count, "fewer");

export function showAdded(totals) {
  const { effect_tokens: { saved = 0, added = 0 }, tokens: { ahead, ahead_used: used }, saved_cost: { answer: cost } } = totals;
  // What was read ahead and used is the same work, done earlier. The rest is extra work.
  const unused = Math.max(ahead - used, 0);
  const early = ahead ? ` ${counted(used, "token")} were read ahead and used, and ${count(unused)} for nothing.` : "";
  const output = sum(Object.values(totals.output_not_generated)) || (totals.answered.hit ? null : 0);
  const worth = cost ? ` Worth ${cost.toFixed(2)} at your prices.` : "";
  fill(
    byId("added-totals"),
    figure("added-prompt", "Prompt tokens read", tokens(saved - added - unused), note(`By rewriting.${early}`)),
    figure("added-output", "Tokens generated", tokens(output), note(`By answers from the cache.${worth}`)),
  );
  fill(byId("added-note"), remarks(totals, output === null).filter(Boolean).join(" "));
}

function remarks({ comparisons, observed: { sent, rewritten = 0 } }, isUnknown) {
  const calls = counted(sum(Object.values(comparisons)), "engine call");
  const share = percent(Math.abs(1 - rewritten / sent));
  return [
    sent && `In observe mode, rewriting would have had the engine read ${share} ${rewritten > sent ? "more" : "less"}.`,
    `These are estimates, from ${count(comparisons.compared ?? 0)} of ${calls}.`,
    isUnknown && "Tokens are unknown for answers in which the engine reported no usage.",
  ];
}
