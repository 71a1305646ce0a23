// The legend, from the same tallies and colours that the map is painted by.

import { dim, shape, show } from "./dom.js";
import { GROUND, LOOKS, OUTSIDE, OWNERS } from "./looks.js";
import { item } from "./panel.js";
import { number } from "./words.js";

const RARE = ["cpu", "promised"]; // states that are listed only while some node has them

function swatch(colours, { mark = [], dark } = {}) {
  const stripes = colours.map((fill, index) => shape("rect", { fill, x: index / colours.length, width: 1 / colours.length, height: 1 }));
  const lines = mark.map((line) => shape("polyline", { points: line.join(" "), fill: "none", stroke: dark ? GROUND : "#dfe6ee", "stroke-width": 0.08 }));
  return shape("svg", { viewBox: "0 0 1 1" }, stripes, lines);
}

const entry = (key, colours, look, words, count) => item(key, swatch(colours, look), `${words} `, dim(number(count)));

export function showLegend(fleet) {
  const { byState, owned, outside, tenants } = fleet.tally(), stripes = OWNERS.slice(0, 3);
  const states = Object.entries(LOOKS).map(([name, look]) => {
    const state = fleet.stateNames.indexOf(name), words = look.words ?? name;
    const hasOwnColour = byState[state] > 0 || !(RARE.includes(name) || fleet.showsOwner(state));
    return [
      hasOwnColour && entry(name, [look.colour], look, words, byState[state]),
      owned[state] > 0 && look.mark && entry(`${name} mark`, stripes, look, `of those, ${words}`, owned[state]),
    ];
  });
  const ownedNodes = owned.reduce((total, count) => total + count);
  show(
    "legend",
    fleet.colourBy === "job" && entry("jobs", stripes, {}, "in use, coloured by job", ownedNodes),
    tenants.map(({ name, colour, nodes }) => entry(`tenant ${colour}`, [colour], {}, name === null ? "other tenants" : name || "no tenant", nodes)),
    states.map(([, marked]) => marked),
    outside > 0 && entry("outside", [OUTSIDE], {}, "used outside rackfit", outside),
    states.map(([plain]) => plain),
    fleet.dimsSome && item("dimmed", dim("darker: not in the selection")),
  );
}
