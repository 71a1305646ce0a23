// Numbers and times, as people read them.

export const number = (value) => value.toLocaleString("en");
export const counted = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const percent = (share) => `${Math.round(share * 100)}%`;
export const sum = (values) => values.reduce((total, value) => total + value, 0);
export const amounts = (resources) => Object.entries(resources).map(([name, amount]) => `${name} ${amount}`);
export const gpuCount = (count) => (count ? counted(count, "GPU") : "no GPUs");
export const listed = (...parts) => parts.flat().filter(Boolean).join(", ");

// In the browser's zone, and with the date unless it is today. A simulation's clock starts near 0, and has no dates.
export function time(seconds) {
  if (seconds < 1e9 || seconds > 1e12) return `${number(Math.round(seconds))} s`;
  const date = new Date(seconds * 1000), today = new Date(), clock = date.toLocaleTimeString("en-GB");
  if (date.toDateString() === today.toDateString()) return clock;
  const year = date.getFullYear() === today.getFullYear() ? undefined : "numeric";
  return `${date.toLocaleDateString("en-GB", { day: "numeric", month: "short", year })} ${clock.slice(0, 5)}`;
}

export function span(seconds) {
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${number(Math.round(Math.max(seconds, 0) / size))} ${unit}`;
}
