// The tabs beside the map, and their lists. Only the open tab asks the server anything.

import { jobInShort } from "./details.js";
import { byId, dim, make, paragraph } from "./dom.js";
import { NOT_KEPT, repairRow, unhealthyRow } from "./faults.js";
import { Panel, refreshPanels } from "./panel.js";
import { stepRow } from "./plan.js";
import { tenantRow, timeline } from "./sharing.js";
import { number } from "./words.js";

const buttons = [...document.querySelectorAll("[role=tab]")];
const nameOf = (button) => button.getAttribute("aria-controls").replace("tab-", "");
export let openTab = "";

export function open(name) {
  openTab = name;
  for (const button of buttons) {
    const isOpen = nameOf(button) === name;
    button.setAttribute("aria-selected", isOpen);
    button.tabIndex = isOpen ? 0 : -1;
    byId(`tab-${nameOf(button)}`).hidden = !isOpen;
  }
  refreshPanels();
}

export function offer(name, isOffered) {
  buttons.find((button) => nameOf(button) === name).hidden = !isOffered;
}

for (const button of buttons) {
  button.onclick = () => open(nameOf(button));
  button.onkeydown = (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key], offered = buttons.filter((one) => !one.hidden);
    const next = step && offered.at((offered.indexOf(button) + step) % offered.length);
    next?.focus();
    next?.click();
  };
}

// `overview` gives the latest, or null before the first frame.
export function addLists(overview) {
  const add = (tab, about, render, isWanted = () => true) =>
    new Panel(about, () => openTab === tab && overview() && isWanted() && { about }, render);
  add("overview", "spares", (reasons) => reasons.map((reason) => paragraph(dim(reason))), () => overview().spares.startsWith("auto"));
  add("faults", "unhealthy", (page, panel) => panel.list(page, unhealthyRow, { noun: "node", empty: "None." }));
  add("faults", "repairs", (page, panel) => {
    const all = page.total === page.kept ? `the last ${number(page.total)}` : undefined;
    return panel.list(page, repairRow, { noun: "repair", all, empty: overview().origin === "events" ? "None so far." : NOT_KEPT });
  });
  add("plan", "steps", (page, panel) => panel.list(page, (step) => stepRow(step, overview().at), { noun: "waiting step", empty: "No step waits." }));
  add("queue", "queue", (page, panel) => {
    const row = (job, index) => [job.id, dim(`${number(index + 1)}. `), jobInShort(job), make("div", { class: "dim" }, " ", job.reason)];
    return panel.list(page, row, { noun: "job", empty: "No job waits." });
  });
  add("tenants", "tenants", (page, panel) => panel.list(page, tenantRow, { noun: "tenant", empty: "There are no tenants." }));
  add("reservations", "reservations", (page, panel) => {
    const { axis, row } = timeline(page.rows, overview().at);
    return [panel.list(page, row, { noun: "reservation", empty: "No reservation or maintenance is booked." }), page.total > 0 && axis];
  });
}
