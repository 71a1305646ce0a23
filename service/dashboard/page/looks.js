// How a node looks. States differ in lightness and in their marks, not only in hue; no two are told apart by red and green.

export const GROUND = "#10141a";

// A mark is lines through points in a unit square.
export const LOOKS = {
  used: { colour: "#2f78bd" },
  shared: { colour: "#245785", words: "partly used", mark: [[0.5, 0.25, 0.5, 0.75]] },
  free: { colour: "#2a323d" },
  spare: { colour: "#566270", mark: [[0.33, 0.33, 0.67, 0.33, 0.67, 0.67, 0.33, 0.67, 0.33, 0.33]] },
  standby: { colour: "#a5e3f2", dark: true, mark: [[0.5, 0.22, 0.78, 0.5, 0.5, 0.78, 0.22, 0.5, 0.5, 0.22]] },
  borrowed: { colour: "#b08ae8", dark: true, mark: [[0.25, 0.3, 0.75, 0.3, 0.5, 0.75, 0.25, 0.3]] },
  vacating: { colour: "#ffffff", dark: true, mark: [[0.35, 0.25, 0.68, 0.5, 0.35, 0.75]] },
  promised: { colour: "#cfd3a0", dark: true, mark: [[0.65, 0.25, 0.32, 0.5, 0.65, 0.75]] },
  cpu: { colour: "#2c5a55", words: "no GPUs", mark: [[0.68, 0.32, 0.34, 0.32, 0.34, 0.68, 0.68, 0.68]] },
  drained: { colour: "#8a6d2f", mark: [[0.25, 0.5, 0.75, 0.5]] },
  down: { colour: "#ffb000", dark: true, mark: [[0.25, 0.25, 0.75, 0.75], [0.75, 0.25, 0.25, 0.75]] },
};

// For jobs and tenants. None is near the colour of a node that has no job.
export const OUTSIDE = "#75604f", OTHER_TENANTS = "#8f9aa6";
export const OWNERS = ["#2f78bd", "#12a08c", "#c9569a", "#6c5ce0", "#7f9a2c", "#c8643c", "#5fb0e8", "#8a3f78", "#1c6b62", "#e59bb8", "#3d4db0", "#6fc79b"];

const shade = (colour, factor) => colour.replace(/\w\w/g, (hex) => Math.round(parseInt(hex, 16) * factor).toString(16).padStart(2, "0"));
const SHADES = [1, 0.85, 0.72].flatMap((factor) => OWNERS.map((colour) => shade(colour, factor)));

export function colourOfName(name) {
  let hash = 2166136261;
  for (let i = 0; i < name.length; i++) hash = Math.imul(hash ^ name.charCodeAt(i), 16777619);
  return SHADES[(Math.imul(hash ^ (hash >>> 15), 0x85ebca6b) >>> 8) % SHADES.length];
}

// As a pixel of an ImageData on a little-endian machine.
export function pixel(colour) {
  const rgb = parseInt(colour.slice(1), 16);
  return (0xff000000 | ((rgb & 0xff) << 16) | (rgb & 0xff00) | (rgb >> 16)) >>> 0;
}

const sprites = new Map();

// A state's mark on a clear ground. Stamping these is many times faster than stroking each.
export function markOf(look, size) {
  const key = `${look.colour} ${size}`;
  if (!sprites.has(key)) {
    if (sprites.size > 200) sprites.clear();
    const sprite = new OffscreenCanvas(size, size), pen = sprite.getContext("2d");
    for (const line of look.mark ?? []) {
      pen.moveTo(line[0] * size, line[1] * size);
      for (let i = 2; i < line.length; i += 2) pen.lineTo(line[i] * size, line[i + 1] * size);
    }
    Object.assign(pen, { strokeStyle: look.dark ? GROUND : "#dfe6ee", lineWidth: Math.max(1, size / 13), lineCap: "round", lineJoin: "round" });
    pen.stroke();
    sprites.set(key, sprite);
  }
  return sprites.get(key);
}
