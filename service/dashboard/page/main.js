// Ties the frames, the canvas and the panels together.

import { Camera } from "./camera.js";
import { draw } from "./draw.js";
import { Fleet } from "./fleet.js";
import { namesOf } from "./layout.js";
import { ask, follow } from "./link.js";
import { byId, clock, showFound, showLegend, showNode, showPanels } from "./panels.js";

const HISTORY_S = 3600;
const canvas = byId("fleet");
let fleet = null, panels = null, samples = [], found = null, pointer = null, frameIsDue = false;
let chosen = []; // the found job's nodes
let inspected = null; // the name of the node that was clicked last

export const camera = new Camera(canvas, redraw, point, zoomInto);

export function drawNow() {
  frameIsDue = false;
  const onMap = (node) => node >= 0 && node < fleet.layout.size;
  const parts = found?.job ? [...found.job.slices, ...found.job.roles.flatMap((role) => role.racks)] : [];
  if (fleet) draw(canvas, fleet, camera, { steps: panels.plan.steps ?? [], rings: parts.map((part) => part[1]).filter(onMap) });
}

function redraw() {
  if (!frameIsDue) requestAnimationFrame(drawNow);
  frameIsDue = true;
}

function restyle() {
  if (!fleet) return;
  fleet.restyle(byId("colour").value, chosen);
  showLegend(panels, fleet, byId("colour").value);
  redraw();
}

function point(x, y) {
  pointer = [x, y];
  if (!fleet) return;
  const { domains, rack, node } = fleet.layout.at(x, y), job = fleet.jobs[fleet.owners[node]];
  const words = domains.map((domain) => domain.path.at(-1));
  if (node !== null) words.push(`${namesOf(rack)[node - rack.first]}: ${fleet.stateWords(node)}`);
  const allGpusIdle = ["free", "spare", "standby", "drained"].includes(fleet.stateNames[fleet.states[node]]);
  const owner = job ? `, ${allGpusIdle ? "with pods of " : ""}${job.id}` : "";
  byId("pointed").textContent = words.join(" / ") + owner + (job?.tenant ? ` (${job.tenant})` : "");
}

// To the next domain down that is worth it; at the bottom, to the node and its job.
function zoomInto(x, y) {
  if (!fleet) return;
  const { domains, rack, node } = fleet.layout.at(x, y);
  const next = domains.find((domain) => camera.scaleFor(domain) > camera.scale * 1.3), job = fleet.jobs[fleet.owners[node]];
  if (next) return camera.show(next);
  if (node !== null) camera.show(fleet.layout.boxOf(node));
  if (job) search(job.id);
  inspect(node === null ? null : namesOf(rack)[node - rack.first]);
}

async function inspect(name) {
  inspected = name;
  const response = name && (await ask(`node?${new URLSearchParams({ name })}`).catch(() => null));
  const answer = response?.ok ? await response.json() : null;
  if (name === inspected) showNode(answer);
}

async function search(text = byId("search").value) {
  byId("search").value = text;
  const response = text.trim() && (await ask(`search?${new URLSearchParams({ text: text.trim() })}`).catch(() => null));
  const answer = response?.ok ? await response.json() : null;
  if (text !== byId("search").value) return;
  const before = JSON.stringify(found?.job?.nodes), nodes = answer?.job?.nodes ?? [];
  showFound((found = answer));
  if (JSON.stringify(found?.job?.nodes) === before) return;
  chosen = nodes.first?.flatMap((first, run) => Array.from({ length: nodes.count[run] }, (_, i) => first + i)) ?? nodes;
  restyle();
}

function onFrame(frame) {
  const isSnapshot = frame.kind === "snapshot";
  if (isSnapshot) {
    fleet = new Fleet(frame, canvas.clientWidth / Math.max(canvas.clientHeight, 1));
    samples = [...frame.samples.filter(([at]) => !(at >= samples[0]?.[0])), ...samples];
  } else {
    fleet.apply(frame);
  }
  if (frame.panels) {
    panels = frame.panels;
    samples = [...samples.filter(([at]) => at > panels.at - HISTORY_S), [panels.at, panels.slots, panels.fragmentation]];
    showPanels(panels, samples);
    showLegend(panels, fleet, byId("colour").value);
    if (byId("search").value) search();
    if (inspected) inspect(inspected);
  }
  if (isSnapshot) {
    camera.whole = fleet.layout.root;
    if (camera.showsWhole) camera.show(camera.whole);
    restyle();
  }
  if (pointer) point(...pointer);
  byId("link").textContent = panels.live ? "live" : "a file";
  byId("login").hidden = true;
  document.body.classList.remove("stale");
  redraw();
}

function onTrouble(cause, status) {
  byId("link").textContent = panels ? `stale since ${clock(panels.at)}: ${cause}` : cause;
  byId("login").hidden = status !== 401 && status !== 403;
  document.body.classList.add("stale");
}

byId("fit").onclick = () => {
  camera.show(camera.whole);
  inspect(null);
};
byId("in").onclick = () => camera.zoom(2);
byId("out").onclick = () => camera.zoom(0.5);
byId("colour").onchange = restyle;
byId("search").oninput = () => search();
byId("login").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", byId("token").value.replace(/[^!-~]/g, ""));
  byId("token").value = "";
};
document.querySelector("aside").onclick = ({ target: { dataset } }) => {
  if (dataset.job !== undefined) search(dataset.job);
  if (dataset.node >= 0) {
    const { x, y } = fleet.layout.boxOf(Number(dataset.node));
    camera.show(fleet.layout.at(x, y).rack);
  }
};
new ResizeObserver(() => (camera.showsWhole ? camera.show(camera.whole) : redraw())).observe(canvas);
follow(onFrame, onTrouble);
