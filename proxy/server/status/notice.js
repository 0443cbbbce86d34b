// What came of the operator's last action. It goes with the next action, or after a while.

import { byId, fill } from "./dom.js";

const SHOWN_MS = 15000;
let timer;

function tell(tone, text) {
  clearTimeout(timer);
  byId("notice").className = tone;
  fill(byId("notice"), ...(text ? [text] : []));
  if (text) timer = setTimeout(clearNotice, SHOWN_MS);
}

export const clearNotice = () => tell("", "");

export const clearFailure = () => byId("notice").matches(".bad") && clearNotice();

/** `action` returns the words for its success. */
export async function act(failure, action) {
  clearNotice();
  try {
    tell("", await action());
  } catch (error) {
    tell("bad", `${failure}: ${error.message}`);
  }
}

document.addEventListener("change", clearNotice);
document.addEventListener("click", ({ target }) => target.closest("button") && clearNotice(), { capture: true });
