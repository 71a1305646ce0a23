// Tenants' use against their quotas and shares, and reservations on a timeline.

import { alarm, bar, dim, link, make, shape } from "./dom.js";
import { counted, listed, number, span, sum, time } from "./words.js";

const TICK = 0.006; // of a bar's width
const share = (part) => `${(100 * part).toFixed(1)}%`;

export const tenantLink = (name) => link("tenant", name, name || "no tenant");

export function tenantRow(tenant) {
  const byType = tenant.quota_gpus !== null && typeof tenant.quota_gpus === "object";
  const quota = byType ? sum(Object.values(tenant.quota_gpus)) : tenant.quota_gpus, limit = tenant.limit_gpus;
  const types = byType ? ` (${listed(Object.entries(tenant.quota_gpus).map(([type, gpus]) => `${number(gpus)} ${type}`))})` : "";
  const most = Math.max(tenant.gpus, quota ?? 0, 1), within = Math.min(tenant.gpus, quota ?? Infinity) / most;
  const over = quota !== null && tenant.gpus > quota && alarm(`, ${number(tenant.gpus - quota)} over`);
  const use = [counted(tenant.gpus, "GPU"), quota === null ? dim(", no quota") : ` of a quota of ${number(quota)}${types}`, over];
  const facts = listed(
    `${share(tenant.used_share)} of all use for a share of ${share(tenant.share)}`,
    limit !== null && `limit ${number(limit)}`,
    `${number(tenant.running_jobs)} running`,
    tenant.queued_jobs && `${number(tenant.queued_jobs)} queued for up to ${span(tenant.longest_wait_s)}`,
  );
  return [
    tenant.name,
    make("div", { class: "row" }, make("span", {}, tenant.parent !== null && dim(`${tenant.parent} / `), tenantLink(tenant.name)), make("span", {}, " ", use)),
    quota !== null && bar([0, within], [within, tenant.gpus / most, "over"], [Math.min(quota / most, 1 - TICK), Math.min(quota / most + TICK, 1), "mark"]),
    make("div", { class: "dim" }, " ", facts),
  ];
}

export const purpose = (reservation) => (reservation.tenant === null ? "maintenance" : ["for ", tenantLink(reservation.tenant)]);

export function period({ start, end }, now) {
  return `${time(start)} to ${time(end)}, ${start <= now ? `ends in ${span(end - now)}` : `starts in ${span(start - now)}`}`;
}

// The bars of one page share an axis, from now to the last of their ends.
export function timeline(reservations, now) {
  const end = Math.max(now + 1, ...reservations.map((one) => one.end)), along = (at) => Math.max(at - now, 0) / (end - now);
  const label = (x, anchor, text) => shape("text", { x, y: 10, "text-anchor": anchor }, text);
  const axis = shape("svg", { class: "axis" }, label(0, "start", "now"), label("50%", "middle", time((now + end) / 2)), label("100%", "end", time(end)));
  const row = (one) => {
    const start = Math.min(along(one.start), 1 - TICK), look = one.tenant === null ? "maintenance" : "";
    const what = make("span", {}, link("reservation", one.id), " ", purpose(one), `, ${counted(one.node_count, "node")} `);
    return [one.id, what, make("div", { class: "dim" }, period(one, now)), bar([start, Math.max(along(one.end), start + TICK), look])];
  };
  return { axis, row };
}
