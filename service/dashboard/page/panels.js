// Everything beside the canvas. Names are only ever put in as text nodes.

import { LOOKS, markOf } from "./looks.js";

export const byId = (id) => document.getElementById(id);
export const clock = (seconds) => new Date(seconds * 1000).toLocaleTimeString([], { hour12: false });
const number = (value) => value.toLocaleString("en");
const counted = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
const amounts = (resources) => Object.entries(resources).map(([name, amount]) => `${name} ${amount}`);
const gpuCount = (count) => (count ? counted(count, "GPU") : "no GPUs");
const percent = (share) => `${Math.round(share * 100)}%`;

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const dim = (text) => make("span", { className: "dim" }, text);
const link = (text, data) => {
  const button = make("button", { className: "link" }, text);
  Object.assign(button.dataset, data);
  return button;
};
const jobLink = (id) => link(id, { job: id });

const shown = new Map();

// Only if `facts` have changed, so that a selection or a scroll position lasts.
function fill(id, facts, children) {
  const key = JSON.stringify(facts);
  if (shown.get(id) !== key) byId(id).replaceChildren(...children());
  shown.set(id, key);
}

function list(id, items, empty, row) {
  fill(id, items, () => (items.length ? items.map((item) => make("li", {}, ...row(item))) : [make("li", {}, dim(empty))]));
}

function swatch(look) {
  const canvas = make("canvas", { width: 32, height: 32 }), pen = canvas.getContext("2d");
  pen.fillStyle = look.colour;
  pen.fillRect(0, 0, 32, 32);
  pen.drawImage(markOf(look, 32), 0, 0);
  return canvas;
}

export function showLegend(panels, fleet, colourBy) {
  const tenants = colourBy === "tenant" ? [...new Set(fleet.jobs.flatMap((job) => job.tenant))].sort().slice(0, 12) : [];
  const looks = Object.entries(LOOKS).filter(([name]) => name !== "cpu" || panels.nodes.cpu);
  fill("legend", [panels.nodes, tenants], () => [
    ...looks.map(([name, look]) => make("li", {}, swatch(look), `${look.words ?? name} `, dim(number(panels.nodes[name])))),
    ...tenants.map((tenant) => make("li", {}, swatch({ colour: fleet.colourOfTenant(tenant) }), tenant || "no tenant")),
  ]);
}

function chart(id, samples, column, format) {
  const svg = byId(id), width = svg.clientWidth - 42, height = 38;
  const part = (tag, attributes, text = "") => {
    const element = document.createElementNS(svg.namespaceURI, tag);
    for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
    element.textContent = text;
    return element;
  };
  const start = samples[0][0], end = samples.at(-1)[0], most = Math.max(...samples.map((sample) => sample[column])) || 1;
  const points = samples.map((sample) => `${(width * (sample[0] - start)) / (end - start || 1)},${3 + (height - 3) * (1 - sample[column] / most)}`);
  svg.replaceChildren(
    part("polyline", { points: points.join(" ") }),
    part("text", { x: width + 6, y: 9 }, format(most)),
    part("text", { x: width + 6, y: height + 2 }, format(0)),
    part("text", { x: 0, y: height + 14 }, clock(start)),
    part("text", { x: width, y: height + 14, "text-anchor": "end" }, clock(end)),
  );
}

function showPlan(plan) {
  byId("progress").textContent = plan.steps ? `${number(plan.done)} of ${counted(plan.total, "step")}` : "";
  fill("plan", plan, () => {
    if (!plan.steps) return [dim(plan.words || "None is under way.")];
    const about = (step) => [...step.moves, step].map((one) => one.words).filter(Boolean).join(", ");
    const rows = plan.steps.slice(0, 4).map((step) => make("li", {}, jobLink(step.job), " ", dim(about(step))));
    return [make("progress", { max: plan.total, value: plan.done }), make("p", {}, dim(plan.words)), make("ul", {}, ...rows)];
  });
}

export function showPanels(panels, samples) {
  const sum = (counts) => Object.values(counts).reduce((total, value) => total + value, 0);
  const degraded = panels.jobs.degraded ? ` (${number(panels.jobs.degraded)} degraded)` : "";
  const jobs = counted(sum(panels.jobs), "job") + degraded;
  byId("size").textContent = `${counted(panels.gpus, "GPU")} · ${counted(sum(panels.nodes), "node")} · ${jobs} · spares: ${panels.spares}, ${number(panels.lent)} lent`;
  byId("slot-size").textContent = `Free slots of ${counted(panels.slice, "node")}`;
  byId("slots").textContent = number(panels.slots);
  byId("fragmentation").textContent = percent(panels.fragmentation);
  byId("queued").textContent = counted(panels.jobs.queued ?? 0, "job");
  for (const id of ["slots-chart", "fragmentation-chart"]) byId(id).toggleAttribute("hidden", !panels.live);
  chart("slots-chart", samples, 1, number);
  chart("fragmentation-chart", samples, 2, percent);
  showPlan(panels.plan);
  list("queue", panels.queue, "No job waits.", (job) => [jobLink(job.id), ` ${counted(...job.size)}: `, dim(job.reason)]);
  list("repairs", panels.repairs, "None so far.", (repair) => [dim(clock(repair.at)), ` ${repair.action} `, jobLink(repair.job), repair.role ? ` ${repair.role} ` : " ", dim(repair.nodes)]);
}

function roleRows(role) {
  const pods = role.placed && role.placed < role.pods ? `${number(role.placed)} of ${counted(role.pods, "pod")}` : counted(role.pods, "pod");
  const head = make("li", {}, make("b", {}, role.name), ` ${pods}, `, dim(`each with ${[gpuCount(role.gpus), ...amounts(role.resources)].join(", ")}`));
  const racks = role.racks.map(([names, node, count]) => [dim(`${number(count)} on `), link(names, { node })]);
  if (role.rack_count > racks.length) racks.push([dim(`and in ${counted(role.rack_count - racks.length, "more rack")}`)]);
  return [head, ...racks.map((row) => make("li", { className: "rack" }, ...row))];
}

export function showFound(found) {
  fill("found", found, () => {
    if (!found) return [];
    const { job, matches } = found;
    if (!job) return [matches.length ? make("ul", {}, ...matches.map((id) => make("li", {}, jobLink(id)))) : make("p", {}, dim("No job has that in its id."))];
    const facts = [job.status, counted(...job.size), ...amounts(job.resources).map((one) => `${one} on each`), `priority ${job.priority}`, job.tenant && `tenant ${job.tenant}`].filter(Boolean);
    const slices = job.slices.map(([names, node], index) => make("li", {}, dim(`slice ${index} `), link(names, { node })));
    if (job.slice_count > slices.length) slices.push(make("li", {}, dim(`and ${counted(job.slice_count - slices.length, "more slice")}`)));
    const beside = job.beside ? [`, in a ${job.beside[1]} with `, jobLink(job.beside[0])] : [];
    const rows = make("ul", {}, ...slices, ...job.roles.flatMap(roleRows));
    return [make("p", {}, make("b", {}, job.id), ` ${facts.join(", ")}`, ...beside), make("p", {}, dim(job.reason)), rows];
  });
}

export function showNode(node) {
  byId("node").hidden = !node;
  fill("node", node, () => {
    if (!node) return [];
    const gpus = node.gpus ? `${node.idle_gpus} of ${counted(node.gpus, "GPU")} idle` : "no GPUs";
    const idle = node.resources.map(([name, left, all]) => `${name} ${left} of ${all}`), used = amounts(node.used);
    const facts = [idle.length && `Idle: ${idle.join(", ")}`, used.length && `Used outside rackfit: ${used.join(", ")}`].filter(Boolean);
    const jobs = node.jobs.map((job) => {
      const has = [job.role && counted(job.pods, "pod"), gpuCount(job.gpus), job.status !== "held" && job.status].filter(Boolean);
      return make("li", {}, jobLink(job.id), job.role ? ` ${job.role} ` : " ", dim(has.join(", ")));
    });
    return [make("h2", {}, node.name, make("b", {}, gpus)), ...facts.map((fact) => make("p", {}, dim(fact))), make("ul", {}, ...jobs)];
  });
}
