// The figures that come with the frames: the header, the counts on the tabs, and the first tab.

import { byId, dim, make, paragraph, shape, show } from "./dom.js";
import { NOT_KEPT, repairRow } from "./faults.js";
import { item } from "./panel.js";
import { planInFull, planInShort } from "./plan.js";
import { counted, listed, number, percent, sum, time } from "./words.js";

// `samples` are [time, slots, fragmentation].
function chart(id, samples, column, format) {
  const width = byId(id).clientWidth - 42, height = 38;
  if (width <= 0) return;
  const start = samples[0][0], end = samples.at(-1)[0], most = Math.max(...samples.map((sample) => sample[column])) || 1;
  const points = samples.map((sample) => `${(width * (sample[0] - start)) / (end - start || 1)},${3 + (height - 3) * (1 - sample[column] / most)}`);
  show(
    id,
    shape("polyline", { points: points.join(" ") }),
    shape("text", { x: width + 6, y: 9 }, format(most)),
    shape("text", { x: width + 6, y: height + 2 }, format(0)),
    shape("text", { x: 0, y: height + 14 }, time(start)),
    shape("text", { x: width, y: height + 14, "text-anchor": "end" }, time(end)),
  );
}

function showRoom({ nodes, slots, slice, reserved, fragmentation, origin }, samples) {
  const spare = nodes.spare + nodes.standby, scattered = nodes.free - reserved - slots * slice;
  show("slot-size", `Free slots of ${counted(slice, "node")}`);
  show("slots", number(slots));
  show("free", `${counted(nodes.free + spare, "idle node")}: ${number(slots * slice)} in slots, ${number(spare)} held back, ${number(scattered)} scattered${reserved ? `, ${number(reserved)} reserved` : ""}`);
  show("fragmentation", percent(fragmentation));
  for (const id of ["slots-chart", "fragmentation-chart"]) byId(id).toggleAttribute("hidden", origin === "file");
  chart("slots-chart", samples, 1, number);
  chart("fragmentation-chart", samples, 2, percent);
}

function showFaults({ nodes, drained_nodes, repairs, origin }) {
  show("down-count", nodes.down > 0 && number(nodes.down));
  show("out-count", listed(`${counted(nodes.down, "node")} down`, drained_nodes && `${number(drained_nodes)} drained`));
  const none = paragraph(dim(origin === "events" ? "No job has needed a repair." : NOT_KEPT));
  show("latest", repairs.length ? make("ul", {}, repairs.map((one) => item(...repairRow(one)))) : none);
}

export function showOverview(overview, samples) {
  const { jobs, nodes, standbys, standbys_wanted, lent } = overview;
  const statuses = listed(Object.entries(jobs).sort().map(([status, count]) => `${number(count)} ${status}`));
  show("size", `${counted(overview.gpus, "GPU")} · ${counted(sum(Object.values(nodes)), "node")} · jobs: ${statuses || "none"}`);
  show("queue-count", jobs.queued && number(jobs.queued));
  show("policy", overview.spares);
  const pool = standbys_wanted && `${number(standbys)} of ${counted(standbys_wanted, "standby")} held`;
  show("held", listed(pool, `${counted(nodes.spare + nodes.standby, "idle node")} held back`, `${number(lent)} lent to borrowers`));
  showFaults(overview);
  showRoom(overview, samples);
  show("plan-in-short", planInShort(overview.plan, overview.advice));
  show("plan", planInFull(overview.plan, overview.advice));
}
