// Purges a tenant, a model or everything, after asking.

import { byId, counted, fill, keyed, openDialog, tenantLabel } from "./dom.js";
import { act } from "./notice.js";

const FIELDS = ["tenant", "model"];

export function showPurgeChoices({ settings, latest, upstreams }, layouts) {
  const tenants = [...layouts.map((one) => one.tenant_name ?? one.tenant), ...latest.map((one) => one.tenant)];
  offer("tenant", [...Object.keys(settings.tenants), ...tenants], tenantLabel);
  const models = [...layouts.map((one) => one.model), ...upstreams.flatMap((engine) => engine.models)];
  offer("model", [...Object.keys(settings.models), ...models], String);
}

/** What is chosen stays on offer, or the choice would fall back to "all" under the operator's hand. */
function offer(field, values, label) {
  const select = byId(`purge-${field}`);
  const chosen = select.value;
  const options = [...new Set([...values, chosen])].filter(Boolean).sort();
  fill(select, new Option("all", ""), ...options.map((one) => keyed(one, new Option(label(one), one))));
  select.value = chosen;
}

export function offerPurge(send) {
  let order;
  byId("purge").addEventListener("submit", (event) => {
    event.preventDefault();
    const chosen = FIELDS.map((field) => [field, byId(`purge-${field}`).value]).filter(([, value]) => value);
    order = chosen.length ? Object.fromEntries(chosen) : { everything: true };
    const what = chosen.map(([field, value]) => `${field} ${tenantLabel(value)}`).join(", ");
    fill(byId("purge-question"), `Purge ${what || "everything"}?`);
    openDialog("confirm", event.submitter);
  });
  byId("confirmed").addEventListener("click", () => {
    act("The purge failed", async () => {
      const { answers } = await send("POST", "purge", order);
      return `Purged ${counted(answers, "cached answer")}, and what was learned.`;
    });
  });
}
