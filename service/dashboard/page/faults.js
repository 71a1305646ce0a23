// Failures and their remedies, in sentences: "r4n07 failed under pretrain, swapped for r4n16".

import { alarm, dim, link } from "./dom.js";
import { number, time } from "./words.js";

export const NOT_KEPT = "Only a server's own dashboard has its repairs.";

const nodes = (some) => [link("node", some.first, some.names), some.more > 0 && ` and ${number(some.more)} more`];
const jobs = (ids) => ids.map((id, index) => [index > 0 && ", ", link("job", id)]);

function remedy({ outcome, moved, role, replacements, victims }) {
  if (outcome === "degraded") return alarm("with no remedy, so it was degraded");
  if (outcome === "evicted") return alarm("which lost its place and queued again");
  if (outcome === "shrink") return `which shrank by ${role ? "those pods" : "that slice"}`;
  const verb = moved ? `whose ${role ? "pods" : "slice"} moved to ` : "swapped for ";
  const taken = victims.length > 0 && [outcome === "reclaim" ? ", taken back from " : ", preempting ", jobs(victims)];
  return replacements ? [verb, nodes(replacements), taken] : ["which starts again in place", taken];
}

const under = (repair) => ["under ", link("job", repair.job), repair.role && ` (${repair.role})`, ", ", remedy(repair)];

export function repairRow(repair) {
  const key = `${repair.at} ${repair.job} ${repair.outcome} ${repair.failed?.first}`, when = dim(time(repair.at), " ");
  if (repair.outcome === "recovered") return [key, when, link("job", repair.job), " is no longer degraded"];
  const what = repair.failed ? [nodes(repair.failed), repair.was_degraded ? " had failed " : " failed "] : "A node was lost ";
  return [key, when, what, under(repair)];
}

// What follows the name of a node that is down or drained.
export function health(node) {
  const onIt = node.still_there.map(([id, status]) => [link("job", id), ` is still on it (${status})`]);
  const facts = [...node.repairs.map(under), ...onIt];
  const failed = node.failed_at === null ? "is down" : `failed at ${time(node.failed_at)}`;
  return [
    node.down ? [alarm(failed), node.drained && " and is drained"] : "is drained",
    facts.map((fact, index) => [index === 0 && node.repairs.length > 0 ? " " : "; ", fact]),
    node.returns_at !== null && dim(`. It has failed too often, so it is kept out until ${time(node.returns_at)}.`),
  ];
}

export const unhealthyRow = (node) => [node.name, link("node", node.name), " ", health(node)];
