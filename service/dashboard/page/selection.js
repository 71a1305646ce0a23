// What is selected: a job, a node, both, or a reservation. Its panels follow it, and tell the map what to mark.

import { aboutJob, aboutNode, aboutReservation, history } from "./details.js";
import { byId } from "./dom.js";
import { Panel, refreshPanels } from "./panel.js";

// A few places come as a list. Many come as runs: the first place of each, and its count.
function placesIn(nodes) {
  if (Array.isArray(nodes)) return nodes;
  return nodes.first.flatMap((first, run) => Array.from({ length: nodes.count[run] }, (_, i) => first + i));
}

export class Selection {
  names = {}; // under job, node and reservation
  #answers = {}; // likewise
  #goesToNode = false;
  #onChange;

  // `onChange` is called when the marks may differ, and `goTo` with the place of a node that was asked for by name.
  constructor(overview, onChange, goTo) {
    this.#onChange = onChange;
    const add = (about, render) =>
      new Panel(about, () => about in this.names && { about, name: this.names[about] }, (answer, panel) => {
        this.#answers[about] = answer;
        onChange();
        return render(answer, this.names[about], panel);
      });
    add("job", aboutJob);
    add("node", (node, name, panel) => {
      if (node && this.#goesToNode) goTo(node.place);
      this.#goesToNode = false;
      return aboutNode(node, name, panel, overview().at);
    });
    add("reservation", (reservation, id) => aboutReservation(reservation, id, overview().at));
    const showHistory = (milestones, panel) => history(milestones, overview().origin === "events", panel);
    new Panel("history", () => "job" in this.names && { name: this.names.job }, showHistory, "history");
  }

  set(names, { goesToNode = false } = {}) {
    for (const about in this.#answers) if (names[about] !== this.names[about]) delete this.#answers[about];
    [this.names, this.#goesToNode] = [names, goesToNode];
    byId("selection").hidden = Object.keys(names).length === 0;
    byId("selection").scrollTop = 0;
    this.#onChange();
    refreshPanels();
  }

  // The nodes that stay bright while the others are dimmed. `key` changes when they do.
  get lit() {
    const { job, reservation } = this.#answers, nodes = (job ?? reservation)?.nodes ?? [], failed = job?.failed ?? [];
    return { key: JSON.stringify([nodes, failed]), places: () => [...placesIn(nodes), ...failed] };
  }

  get marks() {
    const { job, node } = this.#answers;
    return { rings: job?.rings ?? [], failed: job?.failed ?? [], outlined: node ? [node.place] : [] };
  }
}
