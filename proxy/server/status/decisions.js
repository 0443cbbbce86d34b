// Suggestions, approvals and pins, and the buttons that act on them.

import { button, byId, counted, element, fill, keyed, note, noted, onAction, openDialog, table, tenantLabel } from "./dom.js";
import { act } from "./notice.js";
import { gainOf } from "./summary.js";
import { PLACES, capitalized } from "./words.js";

const DECISIONS = {
  fixed: "Pinned: never moves",
  volatile: "Pinned: always moves",
  "last-message": "May go into the last message",
  "first-message": "May go into the first user message",
  "within-system": "May move within the system text",
  "user-template": "May go to the end of its message",
  "list-order": "May be sorted",
  "tool-order": "Tools may be put in one order",
  "json-keys": "JSON keys may be put in one order",
};

export function showDecisions({ suggestions, approvals }, { applications }, { tenant_names: names }) {
  const offers = new Map(applications.flatMap((own) => own.suggestions).map((offer) => [offer.id, offer]));
  const whose = ({ tenant, model }) => `${model || "all models"} · ${tenant ? `tenant ${names[tenant] ?? tenantLabel(tenant)}` : "all tenants"}`;
  byId("suggestions-card").hidden = !suggestions.length;
  fill(byId("suggestions"), ...suggestions.map((own) => keyed(own.id, suggestion(own, whose(own), offers.get(own.id)))));
  byId("approvals-card").hidden = !approvals.length;
  const rows = approvals.map((own) => approvalRow(own, whose(own.setting)));
  fill(byId("approvals"), table(["Decision", "Text", "Holds for", ""], rows, approvals.map(({ id }) => id)));
}

function suggestion({ id, application, texts, risks, requests, before, after }, whose, offer) {
  const messages = (title, list) => {
    const lines = list.flatMap(({ role, text }) => [element("dt", "", role), element("dd", "", element("pre", "", text))]);
    return element("div", "", element("h3", "", title), element("dl", "facts lines", ...lines));
  };
  const moved = texts.map(({ text, place }) => element("li", place, element("pre", "", text), element("b", "", PLACES[place] ?? place)));
  const gain = offer ? `${capitalized(gainOf(offer))}, going by ${counted(requests, "recent request")}.` : "";
  return element(
    "article", "",
    element("div", "heading", noted(element("b", "", application || "A prompt"), whose), button("Approve", "approve", id, `Approve ${id}: ${application}`)),
    element("ol", "parts", ...moved),
    element("p", "gain", gain),
    note(`What could go wrong: ${risks.join(" ")}`),
    element("details", "", element("summary", "", "A request before and after"), element("div", "pair", messages("Before", before), messages("After", after))),
  );
}

function approvalRow({ id, setting, in_settings: inSettings, is_stored: isStored }, whose) {
  const { move, text = [], after = [], before = [], application = [] } = setting;
  const beside = [...after.filter(Boolean).map((own) => `after “${own}”`), ...before.filter(Boolean).map((own) => `before “${own}”`)];
  const named = [...text.map((own) => `“${own}”`), ...beside.slice(0, 1)].join(", ");
  return [
    noted(DECISIONS[move] ?? move, !isStored && "Until Warmfront stops."),
    named,
    noted(whose, application[0]),
    inSettings ? note("In the settings") : button("Revoke", "revoke", id, `Revoke: ${named || DECISIONS[move]}`),
  ];
}

/** The button that was pressed goes away, so the focus goes to the words that say what happened. */
async function decide(failure, action) {
  await act(failure, action);
  if (document.activeElement === document.body) byId("notice").focus({ preventScroll: true });
}

export function offerDecisions(send) {
  onAction("approve", (id) => decide("Not approved", async () => {
    await send("PUT", `approvals/${id}`);
    return "Approved. It holds from the next request that would lose its prefix anyway.";
  }));
  onAction("revoke", (id, pressed) => decide("Not revoked", async () => {
    pressed.blur();
    await send("DELETE", `approvals/${id}`);
    return "Revoked.";
  }));

  let pin;
  onAction("pin", (value, pressed) => {
    pin = JSON.parse(value);
    byId("pin-form").reset();
    byId("pin-phrase").value = pin.phrase ?? "";
    byId("pin-volatile").hidden = !pin.mayMove;
    const prompts = pin.application.length ? "this application’s prompts" : "every prompt";
    fill(byId("pin-scope"), `It holds at once for text with these words, in ${prompts} of tenant ${tenantLabel(pin.tenant)} to ${pin.model || "any model"}.`);
    openDialog("pin", pressed);
  });
  byId("pin-cancel").addEventListener("click", () => byId("pin").close());
  byId("pin-form").addEventListener("submit", ({ target }) => {
    const { tenant, model, application } = pin;
    const setting = { move: target.elements.move.value, text: byId("pin-phrase").value, tenant, model: model || null, application };
    decide("Not pinned", async () => {
      await send("POST", "approvals", setting);
      return "Pinned.";
    });
  });
}
