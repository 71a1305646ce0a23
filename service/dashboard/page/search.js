// The search box, its filters, and the tab of what they find.

import { jobInShort } from "./details.js";
import { byId, dim, link } from "./dom.js";
import { LOOKS } from "./looks.js";
import { Panel } from "./panel.js";
import { offer, open, openTab } from "./tabs.js";
import { counted } from "./words.js";

let tenant = null, tabBefore = "overview";
let isNew = false; // it has just been typed, and has had no answer

function question() {
  const name = byId("search").value.trim(), status = byId("status").value;
  return (name || status || tenant !== null) && { about: "search", name, status, ...(tenant !== null && { tenant }) };
}

function changed() {
  const isSearching = Boolean(question());
  if (openTab !== "found") tabBefore = openTab;
  byId("tenant").hidden = tenant === null;
  byId("tenant").textContent = `${tenant ? `tenant ${tenant}` : "no tenant"} ×`;
  offer("found", isSearching);
  open(isSearching ? "found" : tabBefore);
}

// With null, it only clears the search.
export function searchTenant(name) {
  tenant = name;
  byId("search").value = byId("status").value = "";
  isNew = false;
  changed();
  if (name !== null) document.querySelector("[aria-controls=tab-found]").focus();
}

const row = (found) =>
  found.node ? [`node ${found.node}`, link("node", found.node), dim(` node, ${LOOKS[found.state].words ?? found.state}`)] : [`job ${found.id}`, jobInShort(found)];

// When what was just typed can mean only one job or node, `onOnly` gets that.
export function addSearch(overview, onOnly) {
  new Panel("found", () => openTab === "found" && overview() && question(), (page, panel) => {
    if (isNew && page.only) onOnly(page.only);
    isNew = false;
    const all = [page.jobs && counted(page.jobs, "job"), page.nodes && counted(page.nodes, "node")].filter(Boolean).join(" and ");
    return panel.list(page, row, { all, empty: "No job or node matches." });
  });
  byId("search").oninput = byId("status").onchange = () => {
    isNew = true;
    changed();
  };
  document.querySelector("[role=tablist]").addEventListener("click", () => (isNew = false));
  byId("tenant").onclick = () => {
    tenant = null;
    changed();
    byId("search").focus();
  };
}
