// How a plan fares: its steps by what became of them, and the slots that it has really won.

import { alarm, bar, dim, link, make, paragraph } from "./dom.js";
import { counted, listed, number, span, time } from "./words.js";

const NONE = "No plan has been applied.";

function headline(plan) {
  if (plan.under_way) return plan.steps === undefined ? "Under way" : `Under way since ${time(plan.started_at)}`;
  const ending = `Ended at ${time(plan.ended_at)}: ${plan.ending}`;
  return plan.moved === plan.steps ? ending : alarm(ending);
}

// Each step is in just one of these.
const counts = (plan) => [
  [plan.moved, "moved", ""],
  [plan.under_way ? plan.with_notice + plan.pending : 0, "waiting", plan.under_way && `${number(plan.with_notice)} with a notice, ${number(plan.pending)} yet to start`],
  [plan.declined, "declined", "the job said no"],
  [plan.timed_out, "timed out", "the job did not answer"],
  [plan.dropped, "dropped", "no longer possible, or of no use"],
].filter(([count]) => count !== undefined);

function progress(plan) {
  const moved = plan.moved / plan.steps, failed = (plan.declined + plan.timed_out + plan.dropped) / plan.steps;
  return bar([0, moved], [moved, moved + failed, "failed"]);
}

function slots(plan) {
  const won = plan.slots_after - plan.slots_before, promised = plan.slots_promised !== null && `${number(plan.slots_promised)} promised`;
  const figures = listed(`${number(plan.slots_before)} before`, promised, `${number(plan.slots_after)} ${plan.under_way ? "so far" : "in the end"}`);
  return paragraph(make("b", {}, `${counted(Math.abs(won), "slot")} ${won < 0 ? "fewer" : "won"}`), dim(` (of ${counted(plan.slice, "node")}: ${figures})`));
}

const advised = (advice) => advice && paragraph(dim(`The planner's advice at ${time(advice[0])}, not applied: ${advice[1]}`));

export function planInShort(plan, advice) {
  if (!plan) return [paragraph(dim(NONE)), advised(advice)];
  const hasScore = plan.steps !== undefined;
  const others = counts(plan).filter(([count, name]) => count && name !== "moved").map(([count, name]) => `${number(count)} ${name}`);
  const steps = listed(hasScore && `${number(plan.moved)} of ${counted(plan.steps, "step")} moved`, others);
  return [paragraph(headline(plan), ". ", steps), hasScore && [progress(plan), slots(plan)], advised(advice)];
}

export function planInFull(plan, advice) {
  if (plan?.steps === undefined) return planInShort(plan, advice);
  const rows = counts(plan).map(([count, name, meaning]) => [make("b", {}, number(count)), make("span", {}, ` ${name} `, count > 0 && meaning && dim(`(${meaning}) `))]);
  const drained = plan.racks_drained > 0 && paragraph(`${counted(plan.racks_drained, "rack")} drained, ${number(plan.racks_emptied)} empty`);
  const title = make("h2", {}, make("span", {}, headline(plan)), make("b", {}, counted(plan.steps, "step")));
  return [title, progress(plan), make("div", { class: "counts" }, rows), slots(plan), drained, advised(advice)];
}

export function stepRow(step, now) {
  const moves = step.moves.map(([old, next]) => `${old} → ${next}`), does = { move: moves, shrink: "shrinks", evict: "is evicted" }[step.does];
  const waits = step.deadline === null ? "has vacated" : `has ${span(step.deadline - now)} to answer`;
  const state = step.under_way ? waits : step.awaits_checkpoint && "waits for a checkpoint";
  const facts = listed(does, step.more_moves && `and ${counted(step.more_moves, "more slice")}`, step.exchange && `exchange ${step.exchange}`);
  return [step.job, link("job", step.job), " ", dim(facts), state && `; ${state}`];
}
