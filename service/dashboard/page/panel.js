// A part of the page that asks the server a question, and asks again each second while it is wanted.

import { byId, dim, make, paragraph, show } from "./dom.js";
import { ask } from "./link.js";
import { counted, number } from "./words.js";

export const panels = new Map(); // by id

export class Panel {
  #question; #render; #path;
  #subject = null; // the question, but for its page
  #awaited = null; // the question whose answer has yet to come
  first = 0; // the index of the first row of its list

  // `question` gives the query, or nothing while the panel is not wanted. `render` gets the answer and the panel.
  constructor(id, question, render, path = "ask") {
    [this.id, this.#question, this.#render, this.#path] = [id, question, render, path];
    panels.set(id, this);
  }

  async refresh() {
    const question = this.#question(), subject = question ? JSON.stringify(question) : null;
    if (subject !== this.#subject) {
      [this.#subject, this.#awaited, this.first] = [subject, null, 0];
      byId(this.id).classList.remove("unanswered");
      show(this.id, subject && paragraph(dim("…")));
    }
    const asked = `${this.first} ${subject}`;
    if (!subject || asked === this.#awaited) return;
    this.#awaited = asked;
    const answer = await ask(this.#path, { ...question, first: this.first });
    if (asked !== this.#awaited) return;
    this.#awaited = null;
    byId(this.id).classList.toggle("unanswered", answer === undefined);
    if (answer !== undefined) show(this.id, this.#render(answer, this));
  }

  // One page of a list, under its count and the buttons that turn it. `row` gives a row's key and then its children.
  list({ total, first, size, rows }, row, { noun, all = counted(total, noun), empty }) {
    this.first = first;
    if (!total) return paragraph(dim(empty));
    const last = size * Math.floor((total - 1) / size);
    const turn = (label, text, to) => make("button", {
      "aria-label": label, title: label, "aria-disabled": to < 0 || to > last || to === first,
      "data-action": "turn", "data-target": this.id, "data-first": to,
    }, text);
    const buttons = [turn("First page", "«", 0), turn("Previous page", "‹", first - size), turn("Next page", "›", first + size), turn("Last page", "»", last)];
    const count = last ? `${number(first + 1)} to ${number(first + rows.length)} of ${all}` : all;
    const items = rows.map((one, index) => item(...row(one, first + index)));
    return [make("div", { class: "pager" }, dim(count), last > 0 && buttons), make("ul", {}, items)];
  }
}

export const item = (key, ...children) => make("li", { "data-key": key }, children);

export function refreshPanels() {
  for (const panel of panels.values()) panel.refresh();
}
