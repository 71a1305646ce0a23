// All about the job, node or reservation that is selected.

import { alarm, dim, link, make, paragraph } from "./dom.js";
import { health, repairRow } from "./faults.js";
import { item } from "./panel.js";
import { period, purpose, tenantLink } from "./sharing.js";
import { amounts, counted, gpuCount, listed, number, time } from "./words.js";

const HISTORY_ROWS = 10;

const title = (name, note) => make("h2", {}, make("span", {}, name), make("b", {}, " ", note));
const status = (job) => (job.status === "degraded" ? alarm(job.status) : job.status);

export const jobInShort = (job) => [link("job", job.id), " ", status(job), `, ${counted(...job.size)}`, job.tenant && [", ", tenantLink(job.tenant)]];

function roleRow(role) {
  const pods = role.placed && role.placed < role.pods ? `${number(role.placed)} of ${counted(role.pods, "pod")}` : counted(role.pods, "pod");
  return item(role.name, make("b", {}, role.name), ` ${pods}, `, dim(`each with ${listed(gpuCount(role.gpus), amounts(role.resources))}`));
}

function partRow(part, index) {
  const where = part.place >= 0 ? link("rack", part.place, part.names) : "has lost its nodes";
  return [index, dim(part.role ? `${part.role}: ${counted(part.pods, "pod")} on ` : `slice ${part.slice} `), where];
}

export function aboutJob(job, id, panel) {
  if (!job) return title(id, "is not in the cluster");
  const facts = listed(counted(...job.size), amounts(job.resources).map((one) => `${one} on each`), `priority ${job.priority}`);
  const beside = job.beside && [`, in a ${job.beside[1]} with `, link("job", job.beside[0])];
  const earlier = job.repair_count - job.repairs.length;
  return [
    title(job.id, status(job)),
    paragraph(facts, job.tenant && [", tenant ", tenantLink(job.tenant)], beside),
    job.reason && paragraph(dim(job.reason)),
    make("ul", { id: "its-repairs" }, job.repairs.map((one) => item(...repairRow(one))), earlier > 0 && item("more", dim(`and ${counted(earlier, "earlier repair")}`))),
    make("ul", { id: "roles" }, job.roles.map(roleRow)),
    job.parts && make("div", { id: "parts" }, panel.list(job.parts, partRow, { noun: job.roles.length ? "row" : "slice", empty: "It has no nodes." })),
  ];
}

// `milestones` come whole, oldest first. Away from a server, they are only what a snapshot tells.
export function history(milestones, isWhole, panel) {
  const newest = milestones.toReversed(), total = newest.length;
  const first = Math.max(Math.min(panel.first, HISTORY_ROWS * Math.floor((total - 1) / HISTORY_ROWS)), 0);
  const page = { total, first, size: HISTORY_ROWS, rows: newest.slice(first, first + HISTORY_ROWS) };
  const row = (one, index) => [total - index, dim(time(one.at)), ` ${one.kind.replace("_", " ")} `, dim(one.detail), one.by && [dim(", for "), link("job", one.by)]];
  const note = !isWhole && paragraph(dim("A server's own dashboard has the rest."));
  return [make("h2", {}, "History, newest first"), panel.list(page, row, { noun: "event", empty: "None is kept." }), note];
}

function occupantRow(job) {
  const has = listed(job.role && counted(job.pods, "pod"), gpuCount(job.gpus), job.status !== "held" && job.status);
  return [`${job.id} ${job.role} ${job.status}`, link("occupant", job.id), job.role ? ` ${job.role} ` : " ", dim(has)];
}

export function aboutNode(node, name, panel, now) {
  if (!node) return title(name, "has left the cluster");
  const gpus = node.gpus ? `${node.idle_gpus} of ${counted(node.gpus, "GPU")} idle` : "no GPUs";
  const idle = listed(node.resources.map(([resource, left, all]) => `${resource} ${left} of ${all}`)), used = listed(amounts(node.used));
  return [
    title([dim(`${node.path.join(" / ")} / `), node.name], node.down ? alarm("down") : gpus),
    (node.down || node.drained) && paragraph("It ", health(node)),
    idle && !node.down && paragraph(dim(`Idle: ${idle}`)),
    used && paragraph(dim(`Used outside rackfit: ${used}`)),
    node.booked.map(([id, start, end]) => paragraph("Reserved by ", link("reservation", id), dim(`, ${period({ start, end }, now)}`))),
    panel.list(node.jobs, occupantRow, { all: `${counted(node.job_count, "job")} here`, empty: "No job is on it." }),
  ];
}

export function aboutReservation(reservation, id, now) {
  if (!reservation) return title(id, "has ended");
  return [
    title(id, purpose(reservation)),
    paragraph(period(reservation, now)),
    paragraph(`${counted(reservation.node_count, "node")}, with ${counted(reservation.job_count, "job")} on them now`),
    paragraph(dim(reservation.names, reservation.more > 0 && ` and ${number(reservation.more)} more`)),
  ];
}
