// What is known of each model: what its cache keeps, its template, and its result in the probe.

import { UNKNOWN, byId, fill, noted, table } from "./dom.js";

const TOOLS = {
  first: "before the system text",
  "after-first-system": "after the first system message",
  "after-system": "after the system text",
  "last-user": "beside the last user message",
  nowhere: "not shown",
};
const LATE_SYSTEM = { "in-place": "stays in place", gathered: "moves to the top", refused: "has no place" };
const RESUMES = { anywhere: "anywhere", checkpoints: "only at checkpoints" };
const POSITIONS = { "as-sent": "as sent", second: "second", "before-last": "before the last" };

export function showModels(models) {
  const headings = ["Model", "Resumes", "Tools", "A later system message", "Probe"];
  byId("models-card").hidden = !models.length;
  fill(byId("models"), table(headings, models.map(modelRow)));
}

function modelRow({ model, upstream, template, probe, scores, fault, resumes, resumes_text: text, resumes_advice: advice }) {
  const late = LATE_SYSTEM[template.late_system];
  return [
    noted(model, upstream),
    noted(RESUMES[resumes] ?? UNKNOWN, text, advice),
    late ? TOOLS[template.tools] : UNKNOWN,
    late ?? UNKNOWN,
    noted(probe ?? "not run", fault, rightAnswers(scores)),
  ];
}

function rightAnswers(scores) {
  const total = (position, name) => scores.reduce((sum, score) => sum + (score.position === position) * score[name], 0);
  return Object.entries(POSITIONS)
    .filter(([position]) => total(position, "asked"))
    .map(([position, label]) => `${total(position, "right")} of ${total(position, "asked")} right ${label}`)
    .join(", ");
}
