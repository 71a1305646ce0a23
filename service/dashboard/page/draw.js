// One frame of the canvas: the fleet's bitmap, and over it as much detail as the zoom has room for.

import { namesOf } from "./layout.js";
import { GROUND, LOOKS, markOf } from "./looks.js";

// Pixels for a node, from which on each is drawn.
const GRID = 6, MARKS = 11, NAMES = 58;
const LEAST_FOR_NAMES = 22; // a wide rack has them sooner: as soon as it fills the canvas

// `overlay` has the places of nodes: rings, failed, outlined, the keys' cursor, and the ends of arrows.
export function draw(canvas, fleet, camera, overlay) {
  const ratio = devicePixelRatio, width = canvas.clientWidth, height = canvas.clientHeight;
  if (canvas.width !== Math.round(width * ratio) || canvas.height !== Math.round(height * ratio)) {
    [canvas.width, canvas.height] = [Math.round(width * ratio), Math.round(height * ratio)];
  }
  const pen = canvas.getContext("2d", { alpha: false }), { scale } = camera;
  const [left, top] = camera.toFleet(0, 0), [right, bottom] = camera.toFleet(width, height);
  const view = { pen, camera, marks: {}, scale, left, top, right, bottom, x: (x) => (x - left) * scale, y: (y) => (y - top) * scale };
  pen.setTransform(ratio, 0, 0, ratio, 0, 0);
  pen.fillStyle = GROUND;
  pen.fillRect(0, 0, width, height);
  const bitmap = fleet.bitmap();
  pen.imageSmoothingEnabled = scale * ratio < 2.5;
  pen.drawImage(bitmap, view.x(0), view.y(0), bitmap.width * scale, bitmap.height * scale);
  if (scale >= GRID) {
    const line = Math.max(1, Math.round(scale / 24));
    for (let x = Math.ceil(left); x < right; x++) pen.fillRect(Math.round(view.x(x) - line / 2), 0, line, height);
    for (let y = Math.ceil(top); y < bottom; y++) pen.fillRect(0, Math.round(view.y(y) - line / 2), width, line);
  }
  pen.font = "11px system-ui, sans-serif";
  drawDomain(view, fleet, fleet.layout.root);
  drawFaults(view, fleet);
  const onMap = (nodes) => nodes.filter((node) => node !== null && node < fleet.layout.size); // an answer may be older than the map
  if (scale < GRID) drawRings(view, fleet, onMap(overlay.rings), "#ffffff", 8 + 3 * scale);
  drawRings(view, fleet, onMap(overlay.failed).slice(0, 500), LOOKS.down.colour, 5 + 0.72 * scale);
  drawOutlines(view, fleet, onMap(overlay.outlined), []);
  drawOutlines(view, fleet, onMap([overlay.cursor]), [4, 3]);
  drawArrows(view, fleet, overlay.arrows.filter((arrow) => onMap(arrow.slice(0, 2)).length === 2));
}

function drawDomain(view, fleet, parent) {
  const { pen, scale } = view;
  for (const domain of parent.children) {
    if (domain.x > view.right || domain.y - 3 > view.bottom || domain.x + domain.w < view.left || domain.y + domain.h < view.top) continue;
    const isRack = !domain.children, above = fleet.levels.length - domain.path.length;
    if (isRack ? scale >= 14 : domain.w * scale >= 40 && scale * (1 + 2 * above) >= 10) {
      const lift = above * (scale >= 14 ? Math.min(scale * 1.5, 18) : 0) + (above ? above - 1 : 0) * 12 + 3;
      pen.fillStyle = isRack ? "#9aa7b6" : "#e6ebf1";
      const name = isRack ? domain.path.at(-1) : `${fleet.levels[domain.path.length - 1]} ${domain.path.at(-1)}`;
      pen.fillText(shortened(name, domain.w * scale), view.x(domain.x) + 1, view.y(domain.y) - lift);
    }
    if (isRack) drawNodes(view, fleet, domain);
    else if (scale >= MARKS || !domain.children[0].size) drawDomain(view, fleet, domain);
  }
}

// Names most often differ at their ends.
function shortened(name, pixels) {
  const room = Math.max(2, Math.floor(pixels / 6.3));
  return name.length <= room ? name : room > 4 ? `…${name.slice(1 - room)}` : name.slice(-room);
}

function drawNodes(view, fleet, rack) {
  const { pen, scale } = view;
  if (scale < MARKS) return;
  const hasNames = scale >= Math.min(NAMES, Math.max(0.75 * view.camera.scaleFor(rack), LEAST_FOR_NAMES)), hasJobs = scale >= NAMES;
  const size = Math.round(hasNames ? scale / 2 : scale), inset = (scale - size) / 2, drop = hasNames && !hasJobs ? inset : 0;
  const marks = (view.marks[size] ??= fleet.looks.map((look) => look.mark && markOf(look, Math.round(size * devicePixelRatio))));
  const margin = hasJobs ? 4 : 2, room = scale - 2 * margin;
  for (let i = 0; i < rack.size; i++) {
    const node = rack.first + i, state = fleet.states[node], column = rack.x + (i % rack.w), row = rack.y + Math.floor(i / rack.w);
    if (column > view.right || column + 1 < view.left || row > view.bottom || row + 1 < view.top) continue;
    const x = view.x(column), y = view.y(row), dimmed = fleet.isDimmed(node);
    if (marks[state] && !dimmed) pen.drawImage(marks[state], Math.round(x + inset), Math.round(y + inset + drop), size, size);
    if (!hasNames) continue;
    const job = fleet.jobs[fleet.owners[node]], label = job ? job.id + (fleet.hasSeveralJobs[node] ? " +" : "") : fleet.stateWords(node);
    pen.fillStyle = dimmed ? "#8b96a3" : fleet.looks[state].dark ? GROUND : "#ffffff";
    pen.fillText(shortened(namesOf(rack)[i], room), x + margin + 1, y + margin + 10);
    if (hasJobs) pen.fillText(shortened(label, room), x + margin + 1, y + scale - 6);
  }
}

function middle(view, fleet, node) {
  const { x, y } = fleet.layout.boxOf(node);
  return [view.x(x + 0.5), view.y(y + 0.5)];
}

// From afar, one failed node would be lost among its neighbours. Many show by themselves.
function drawFaults(view, fleet) {
  if (view.scale >= 3 || fleet.down.size > 4000) return;
  view.pen.fillStyle = LOOKS.down.colour;
  for (const node of fleet.down) {
    const [x, y] = middle(view, fleet, node);
    if (!fleet.isDimmed(node)) view.pen.fillRect(Math.round(x - 1.5), Math.round(y - 1.5), 3, 3);
  }
}

function drawRings(view, fleet, nodes, colour, radius) {
  const { pen } = view;
  Object.assign(pen, { strokeStyle: colour, lineWidth: 2 });
  for (const node of nodes) {
    pen.beginPath();
    pen.arc(...middle(view, fleet, node), radius, 0, 2 * Math.PI);
    pen.stroke();
  }
}

function drawOutlines(view, fleet, nodes, dashes) {
  const { pen } = view, side = Math.max(view.scale, 12);
  Object.assign(pen, { strokeStyle: "#ffffff", lineWidth: 2 });
  pen.setLineDash(dashes);
  for (const node of nodes) {
    const [x, y] = middle(view, fleet, node);
    pen.strokeRect(x - side / 2, y - side / 2, side, side);
  }
  pen.setLineDash([]);
}

function drawArrows(view, fleet, arrows) {
  const { pen } = view;
  for (const [from, to, isUnderWay] of arrows.toReversed()) {
    Object.assign(pen, { strokeStyle: isUnderWay ? "#ffffff" : "#ffffff55", lineWidth: isUnderWay ? 1.6 : 1 });
    const [x0, y0] = middle(view, fleet, from), [x1, y1] = middle(view, fleet, to);
    const bendX = (x0 + x1) / 2 + (y1 - y0) / 7, bendY = (y0 + y1) / 2 - (x1 - x0) / 7;
    const heading = Math.atan2(y1 - bendY, x1 - bendX);
    pen.beginPath();
    pen.moveTo(x0, y0);
    pen.quadraticCurveTo(bendX, bendY, x1, y1);
    for (const side of [-0.45, 0.45]) {
      pen.moveTo(x1, y1);
      pen.lineTo(x1 - 9 * Math.cos(heading + side), y1 - 9 * Math.sin(heading + side));
    }
    pen.stroke();
  }
}
