// Ties the frames, the map and the panels together.

import { Camera } from "./camera.js";
import { byId, holdStillWhilePressed, show } from "./dom.js";
import { draw } from "./draw.js";
import { Fleet } from "./fleet.js";
import { followKeys, followPointers } from "./gestures.js";
import { namesOf } from "./layout.js";
import { showLegend } from "./legend.js";
import { follow, isDenial, signIn, token } from "./link.js";
import { showOverview } from "./overview.js";
import { panels, refreshPanels } from "./panel.js";
import { addSearch, searchTenant } from "./search.js";
import { Selection } from "./selection.js";
import { addLists, open } from "./tabs.js";
import { time } from "./words.js";

const CHART_S = 3600;
const canvas = byId("fleet");
let fleet = null, overview = null, samples = [], frameIsDue = false, litKey = "";
let pointer = null; // the spot that was pointed at last, and whether by the keys

export const camera = new Camera(canvas, redraw);
const selection = new Selection(() => overview, markSelection, showRackOf);

// The map

export function drawNow() {
  frameIsDue = false;
  if (!fleet) return;
  const cursor = pointer?.byKey && document.activeElement === canvas ? fleet.layout.at(pointer.x, pointer.y).node : null;
  draw(canvas, fleet, camera, { ...selection.marks, arrows: overview.arrows, cursor });
}

function redraw() {
  if (!frameIsDue) requestAnimationFrame(drawNow);
  frameIsDue = true;
}

function restyle() {
  if (!fleet) return;
  litKey = selection.lit.key;
  fleet.restyle(byId("colour").value, selection.lit.places());
  showLegend(fleet);
  redraw();
}

function markSelection() {
  if (selection.lit.key !== litKey) restyle();
  redraw();
}

function showRackOf(place) {
  if (place >= fleet.layout.size) return;
  const { x, y } = fleet.layout.boxOf(place);
  camera.show(fleet.layout.at(x, y).rack);
}

function whoIsOn(node) {
  const job = fleet.jobs[fleet.owners[node]];
  if (!job) return "";
  const hasNoGpuThere = ["free", "spare", "standby", "drained"].includes(fleet.stateNames[fleet.states[node]]);
  const tenant = job.tenant.name ? ` (${job.tenant.name})` : "";
  return `, ${hasNoGpuThere ? "with pods of " : ""}${job.id}${tenant}${fleet.hasSeveralJobs[node] ? " and others" : ""}`;
}

function point(x, y, { byKey = false } = {}) {
  if (byKey || pointer?.byKey) redraw();
  pointer = { x, y, byKey };
  if (!fleet) return;
  const { domains, rack, node } = fleet.layout.at(x, y), words = domains.map((domain) => domain.path.at(-1));
  if (node !== null) words.push(`${namesOf(rack)[node - rack.first]}: ${fleet.stateWords(node)}${whoIsOn(node)}`);
  show("pointed", words.join(" / "));
}

// Zooms to the next domain down that is worth it. In a rack, selects the node and its job.
function pick(x, y) {
  if (!fleet) return;
  const { domains, rack, node } = fleet.layout.at(x, y), job = fleet.jobs[fleet.owners[node]];
  const next = domains.find((domain) => camera.scaleFor(domain) > camera.scale * 1.3);
  if (next) camera.show(next);
  else selection.set(node === null ? {} : { node: namesOf(rack)[node - rack.first], ...(job && { job: job.id }) });
}

function showWhole() {
  camera.show(camera.whole);
  selection.set({});
  searchTenant(null);
}

// The server

function onFrame(frame) {
  const isSnapshot = frame.kind === "snapshot";
  if (isSnapshot) {
    fleet = new Fleet(frame, canvas.clientWidth / Math.max(canvas.clientHeight, 1), fleet);
    samples = [...frame.samples.filter(([at]) => !(at >= samples[0]?.[0])), ...samples];
    camera.whole = fleet.layout.root;
    if (camera.showsWhole) camera.show(camera.whole);
  } else {
    fleet.apply(frame);
  }
  byId("login").hidden = true;
  document.body.classList.remove("stale", "signed-out");
  if (frame.overview) {
    overview = frame.overview;
    samples = [...samples.filter(([at]) => at > overview.at - CHART_S), [overview.at, overview.slots, overview.fragmentation]];
    showOverview(overview, samples);
    if (isSnapshot) restyle();
    else showLegend(fleet);
    if (!document.hidden) refreshPanels();
  }
  if (pointer) point(pointer.x, pointer.y, pointer);
  show("link", overview.origin === "file" ? "a file" : "live");
  redraw();
}

function onTrouble(cause, status) {
  const isDenied = isDenial(status), wasHidden = byId("login").hidden, words = isDenied ? "signed out" : cause;
  show("link", overview ? `stale since ${time(overview.at)}: ${words}` : words);
  show("refusal", isDenied && (token() || status === 403) && `Refused: ${cause}`);
  byId("login").hidden = !isDenied;
  if (isDenied && wasHidden) byId("token").focus();
  document.body.classList.add("stale");
  document.body.classList.toggle("signed-out", isDenied);
}

// The controls

const ACTIONS = {
  job: (job) => selection.set({ job }),
  occupant: (job) => selection.set({ ...selection.names, job }),
  node: (node) => selection.set({ node, ...("job" in selection.names && { job: selection.names.job }) }, { goesToNode: true }),
  reservation: (reservation) => selection.set({ reservation }),
  rack: (place) => showRackOf(Number(place)),
  tenant: searchTenant,
  turn: (id, { first }) => Object.assign(panels.get(id), { first: Number(first) }).refresh(),
};

const aside = document.querySelector("aside");
holdStillWhilePressed(aside);
aside.onclick = ({ target }) => {
  const data = target.closest("[data-action]:not([aria-disabled=true])")?.dataset;
  if (data) ACTIONS[data.action](data.target, data);
};

const onMap = { point, pick, showWhole, clear: () => selection.set({}) };
followPointers(camera, onMap);
followKeys(camera, onMap, (x, y) => fleet?.layout.nearest(x, y));
canvas.onblur = redraw;
byId("fit").onclick = showWhole;
byId("clear").onclick = onMap.clear;
byId("in").onclick = () => camera.zoom(2);
byId("out").onclick = () => camera.zoom(0.5);
byId("colour").onchange = restyle;
byId("login").onsubmit = (event) => {
  event.preventDefault();
  show("refusal");
  signIn(byId("token").value);
  byId("token").value = "";
};
document.onkeydown = (event) => {
  if (event.key !== "/" || event.target.matches("input")) return;
  event.preventDefault();
  byId("search").select();
};
new ResizeObserver(() => (camera.showsWhole ? camera.show(camera.whole) : redraw())).observe(canvas);

addLists(() => overview);
addSearch(() => overview, (only) => selection.set(only, { goesToNode: true }));
open("overview");
follow(onFrame, onTrouble);
