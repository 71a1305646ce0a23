// The fleet as the page knows it, with a bitmap of one pixel for each node. A delta repaints only its own pixels.
// A node is known by its place, and a job by its number.

import { Layout } from "./layout.js";
import { GROUND, LOOKS, OTHER_TENANTS, OUTSIDE, OWNERS, colourOfName, pixel } from "./looks.js";

const SEVERAL_JOBS = 0x80; // as in frames.py
const OUTSIDE_PIXEL = pixel(OUTSIDE);

export class Fleet {
  #image; #pixels; #sheet; #dirty = true;
  #statePixels; #isInUse; #mayHaveOwner; // by state
  #lit = null; // by node, while the others are dimmed
  #tenants = new Map(); // by name
  #colourOfTenant; // by name, for those that have one of their own
  colourBy = "state";
  down = new Set();
  jobs = [];

  // Tenants keep the colours that they had in `earlier`.
  constructor(snapshot, aspect, earlier) {
    this.layout = new Layout(snapshot.racks, aspect);
    this.levels = snapshot.levels;
    this.stateNames = snapshot.states;
    this.looks = snapshot.states.map((name) => LOOKS[name]);
    this.owners = snapshot.owners;
    this.states = new Uint8Array(this.owners.length);
    this.hasSeveralJobs = new Uint8Array(this.owners.length);
    this.#colourOfTenant = earlier ? earlier.#colourOfTenant : new Map();
    this.#statePixels = this.looks.map((look) => pixel(look.colour));
    this.#isInUse = snapshot.states.map((name) => ["used", "shared", "borrowed"].includes(name));
    this.#mayHaveOwner = snapshot.states.map((name, state) => name === "cpu" || this.#isInUse[state]);
    this.#image = new ImageData(this.layout.width, Math.max(this.layout.root.h, 1));
    this.#pixels = new Uint32Array(this.#image.data.buffer).fill(pixel(GROUND));
    this.#sheet = new OffscreenCanvas(this.#image.width, this.#image.height);
    this.#learn(snapshot.jobs);
    snapshot.nodeStates.forEach((state, node) => this.#setState(node, state));
  }

  #learn(jobs) {
    for (const [number, id, name] of jobs) {
      if (!this.#tenants.has(name)) this.#tenants.set(name, { name, pixel: pixel(this.#colourOfTenant.get(name) ?? OTHER_TENANTS) });
      this.jobs[number] = { id, tenant: this.#tenants.get(name), pixel: pixel(colourOfName(id)) };
    }
  }

  #setState(node, sent) {
    this.states[node] = sent & ~SEVERAL_JOBS;
    this.hasSeveralJobs[node] = sent >= SEVERAL_JOBS;
    if (this.stateNames[this.states[node]] === "down") this.down.add(node);
    else this.down.delete(node);
  }

  // A job's number may pass to another within one delta, and then its nodes look the same but for their colour.
  apply(delta) {
    const renamed = delta.jobs.filter(([number, id, tenant]) => this.jobs[number] && (this.jobs[number].id !== id || this.jobs[number].tenant.name !== tenant));
    this.#learn(delta.jobs);
    delta.changed.forEach((node, i) => {
      this.owners[node] = delta.owners[i];
      this.#setState(node, delta.nodeStates[i]);
      this.#paint(node);
    });
    if (renamed.length && this.colourBy !== "state") {
      const flagged = new Uint8Array(this.jobs.length);
      for (const [number] of renamed) flagged[number] = 1;
      for (let node = 0; node < this.owners.length; node++) if (flagged[this.owners[node]]) this.#paint(node);
    }
  }

  // If any nodes are `lit`, all others are dimmed.
  restyle(colourBy, lit) {
    this.colourBy = colourBy;
    this.#lit = lit.length ? new Uint8Array(this.owners.length) : null;
    for (const node of lit) this.#lit[node] = 1;
    this.#paintAll();
  }

  showsOwner(state) {
    return this.colourBy !== "state" && this.#mayHaveOwner[state];
  }

  // Counts every node once, by what gives it its colour. `byState` and `owned` are indexed by state.
  tally() {
    const byState = this.looks.map(() => 0), owned = [...byState], byJob = new Uint32Array(this.jobs.length);
    let outside = 0;
    for (let node = 0; node < this.owners.length; node++) {
      const state = this.states[node], owner = this.owners[node], showsOwner = this.showsOwner(state);
      if (showsOwner && owner) {
        owned[state]++;
        byJob[owner]++;
      } else if (showsOwner && this.#isInUse[state]) outside++;
      else byState[state]++;
    }
    return { byState, owned, outside, tenants: this.colourBy === "tenant" ? this.#shareOutColours(byJob) : [] };
  }

  // No two tenants have one colour. Those with the most nodes get one first, and keep it while they have any.
  #shareOutColours(nodesByJob) {
    const nodes = new Map(), colours = this.#colourOfTenant, before = JSON.stringify([...colours]);
    nodesByJob.forEach((count, number) => {
      const name = this.jobs[number]?.tenant.name;
      if (count) nodes.set(name, (nodes.get(name) ?? 0) + count);
    });
    for (const name of colours.keys()) if (!nodes.has(name)) colours.delete(name);
    const unused = OWNERS.filter((colour) => ![...colours.values()].includes(colour));
    let others = 0;
    for (const [name, count] of [...nodes].sort((one, other) => other[1] - one[1])) {
      if (!colours.has(name) && unused.length) colours.set(name, unused.shift());
      if (!colours.has(name)) others += count;
    }
    if (JSON.stringify([...colours]) !== before) {
      for (const tenant of this.#tenants.values()) tenant.pixel = pixel(colours.get(tenant.name) ?? OTHER_TENANTS);
      this.#paintAll();
    }
    const named = [...colours.keys()].sort().map((name) => ({ name, colour: colours.get(name), nodes: nodes.get(name) }));
    return others ? [...named, { name: null, colour: OTHER_TENANTS, nodes: others }] : named;
  }

  stateWords(node) {
    return this.looks[this.states[node]].words ?? this.stateNames[this.states[node]];
  }

  get dimsSome() {
    return this.#lit !== null;
  }

  isDimmed(node) {
    return this.dimsSome && !this.#lit[node];
  }

  #pixelOf(node) {
    const state = this.states[node];
    if (!this.showsOwner(state)) return this.#statePixels[state];
    const job = this.jobs[this.owners[node]];
    if (job) return this.colourBy === "job" ? job.pixel : job.tenant.pixel;
    return this.#isInUse[state] ? OUTSIDE_PIXEL : this.#statePixels[state];
  }

  #paint(node) {
    const colour = this.#pixelOf(node), quarter = ((colour & 0xfcfcfc) >> 2) + 0xff140f0c;
    this.#pixels[this.layout.pixelOf[node]] = this.isDimmed(node) ? quarter : colour;
    this.#dirty = true;
  }

  #paintAll() {
    for (let node = 0; node < this.owners.length; node++) this.#paint(node);
  }

  bitmap() {
    if (this.#dirty) this.#sheet.getContext("2d").putImageData(this.#image, 0, 0);
    this.#dirty = false;
    return this.#sheet;
  }
}
