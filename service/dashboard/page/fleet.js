// The fleet as the page knows it, with a bitmap of one pixel for each node. A delta repaints only its own pixels.

import { Layout } from "./layout.js";
import { GROUND, LOOKS, colourOfName, colourer, pixel } from "./looks.js";

export class Fleet {
  #image; #pixels; #sheet; #dirty = true;
  #colourBy = "state";
  down = new Set();
  #chosen = null; // by node: whether it is the found job's

  constructor(snapshot, aspect) {
    this.layout = new Layout(snapshot.racks, aspect);
    this.levels = snapshot.levels;
    this.stateNames = snapshot.states;
    this.looks = snapshot.states.map((name) => LOOKS[name]);
    this.owners = snapshot.owners;
    this.states = snapshot.nodeStates;
    this.jobs = []; // by number
    this.colourOfTenant = colourer();
    [...new Set(snapshot.jobs.map((job) => job[2]))].sort().forEach(this.colourOfTenant);
    this.statePixels = this.looks.map((look) => pixel(look.colour));
    this.showsOwner = snapshot.states.map((name) => ["used", "shared", "borrowed", "cpu"].includes(name));
    this.#image = new ImageData(this.layout.width, Math.max(this.layout.root.h, 1));
    this.#pixels = new Uint32Array(this.#image.data.buffer).fill(pixel(GROUND));
    this.#sheet = new OffscreenCanvas(this.#image.width, this.#image.height);
    this.#learn(snapshot.jobs);
    this.states.forEach((_, node) => this.#noteHealth(node));
  }

  #learn(jobs) {
    for (const [number, id, tenant] of jobs) {
      this.jobs[number] = { id, tenant, pixels: { job: pixel(colourOfName(id)), tenant: pixel(this.colourOfTenant(tenant)) } };
    }
  }

  // A job's number may pass to another within one delta, and then its nodes look the same but for their colour.
  apply(delta) {
    const renamed = new Set(delta.jobs.filter(([number, id]) => this.jobs[number] && this.jobs[number].id !== id).map((job) => job[0]));
    this.#learn(delta.jobs);
    delta.changed.forEach((node, i) => {
      this.owners[node] = delta.owners[i];
      this.states[node] = delta.nodeStates[i];
      this.#noteHealth(node);
      this.#paint(node);
    });
    if (renamed.size && this.#colourBy !== "state") {
      const flagged = new Uint8Array(this.jobs.length);
      for (const number of renamed) flagged[number] = 1;
      for (let node = 0; node < this.owners.length; node++) if (flagged[this.owners[node]]) this.#paint(node);
    }
  }

  // `chosen` is a list of nodes, or null. All others are dimmed.
  restyle(colourBy, chosen) {
    this.#colourBy = colourBy;
    this.#chosen = chosen?.length ? new Uint8Array(this.owners.length) : null;
    for (const node of chosen ?? []) this.#chosen[node] = 1;
    for (let node = 0; node < this.owners.length; node++) this.#paint(node);
  }

  stateWords(node) {
    const name = this.stateNames[this.states[node]];
    return name === "cpu" ? LOOKS.cpu.words : name;
  }

  isDimmed(node) {
    return this.#chosen !== null && !this.#chosen[node];
  }

  #paint(node) {
    const state = this.states[node];
    const byOwner = this.#colourBy !== "state" && this.showsOwner[state] && this.jobs[this.owners[node]];
    const colour = byOwner ? byOwner.pixels[this.#colourBy] : this.statePixels[state];
    this.#pixels[this.layout.pixelOf[node]] = this.isDimmed(node) ? ((colour & 0xfcfcfc) >> 2) + 0xff140f0c : colour;
    this.#dirty = true;
  }

  #noteHealth(node) {
    if (this.stateNames[this.states[node]] === "down") this.down.add(node);
    else this.down.delete(node);
  }

  bitmap() {
    if (this.#dirty) this.#sheet.getContext("2d").putImageData(this.#image, 0, 0);
    this.#dirty = false;
    return this.#sheet;
  }
}
