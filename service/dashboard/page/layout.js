// Where everything is, in units of one node. A rack is an upright grid, and each domain packs its children in rows.

function arrange(domain, gap, width) {
  let x = 0, y = 0;
  domain.w = domain.h = 0;
  for (const child of domain.children) {
    if (x && x + child.w > width) [x, y] = [0, domain.h + gap];
    [child.x, child.y] = [x, y];
    domain.w = Math.max(domain.w, x + child.w);
    domain.h = Math.max(domain.h, y + child.h);
    x += child.w + gap;
  }
}

// The whole fleet should fill the canvas. Inside it, a ragged last row is worse than a slightly wrong shape.
function pack(domain, gap, aspect, fillsCanvas) {
  const area = domain.children.reduce((sum, child) => sum + (child.w + gap) * (child.h + gap), 0);
  const tries = [0.6, 0.7, 0.8, 0.87, 0.94, 1, 1.07, 1.14, 1.25, 1.4].map((factor) => {
    const width = factor * Math.sqrt(area * aspect);
    arrange(domain, gap, width);
    const side = Math.max(domain.w / aspect, domain.h);
    return { width, waste: fillsCanvas ? side : side * ((domain.w + gap) * (domain.h + gap)) ** 2 };
  });
  arrange(domain, gap, tries.reduce((best, one) => (one.waste < best.waste ? one : best)).width);
}

function measure(domain, depth, aspect, fillsCanvas) {
  if (domain.children) {
    const alone = domain.children.length === 1;
    for (const child of domain.children) measure(child, depth, alone ? aspect : 1.3, alone && fillsCanvas);
    pack(domain, 1 + 2 * (depth - domain.path.length - 1), aspect, fillsCanvas);
  } else {
    domain.w = Math.ceil(Math.sqrt(domain.size / 2));
    domain.h = Math.ceil(domain.size / domain.w);
  }
}

export class Layout {
  // `racks` are in order of path, so a domain's are together.
  constructor(racks, aspect) {
    this.root = { path: [], children: [], x: 0, y: 0 };
    this.size = 0;
    for (const [path, size, names] of racks) {
      let parent = this.root;
      for (let depth = 1; depth < path.length; depth++) {
        if (parent.children.at(-1)?.path.at(-1) !== path[depth - 1]) parent.children.push({ path: path.slice(0, depth), children: [] });
        parent = parent.children.at(-1);
      }
      parent.children.push({ path, size, names, first: this.size });
      this.size += size;
    }
    measure(this.root, racks[0]?.[0].length ?? 1, aspect, true);
    this.width = Math.max(this.root.w, 1);
    this.pixelOf = new Int32Array(this.size);
    this.#settle(this.root);
  }

  #settle(domain) {
    for (const child of domain.children ?? []) {
      child.x += domain.x;
      child.y += domain.y;
      this.#settle(child);
    }
    for (let i = 0; i < (domain.size ?? 0); i++) {
      this.pixelOf[domain.first + i] = (domain.y + Math.floor(i / domain.w)) * this.width + domain.x + (i % domain.w);
    }
  }

  boxOf(node) {
    return { x: this.pixelOf[node] % this.width, y: Math.floor(this.pixelOf[node] / this.width), w: 1, h: 1 };
  }

  // The domains around a point, from the top, and the node there if any.
  at(x, y) {
    const domains = [];
    const holds = (one) => x >= one.x && x < one.x + one.w && y >= one.y && y < one.y + one.h;
    for (let domain = this.root; (domain = domain.children?.find(holds)); ) domains.push(domain);
    const rack = domains.at(-1);
    const index = rack?.size ? Math.floor(y - rack.y) * rack.w + Math.floor(x - rack.x) : Infinity;
    return { domains, rack, node: index < rack?.size ? rack.first + index : null };
  }

  // The middle of a node in the domains that are nearest to a point; or undefined, if there are no nodes.
  nearest(x, y) {
    const gap = (box) => Math.hypot(Math.max(box.x - x, 0, x - box.x - box.w), Math.max(box.y - y, 0, y - box.y - box.h));
    let domain = this.root;
    while (domain.children?.length) domain = domain.children.reduce((best, one) => (gap(one) < gap(best) ? one : best));
    if (!domain.size) return;
    const boxes = Array.from({ length: domain.size }, (_, i) => this.boxOf(domain.first + i));
    const box = boxes.reduce((best, one) => (gap(one) < gap(best) ? one : best));
    return [box.x + 0.5, box.y + 0.5];
  }
}

// A rack's names come as a hostlist, with at most one bracket in each term.
export function namesOf(rack) {
  rack.expanded ??= [...rack.names.matchAll(/([^,[]*)\[([^\]]*)\]([^,]*)|[^,]+/g)].flatMap(([plain, prefix, ranges, suffix]) =>
    ranges === undefined ? plain : ranges.split(",").flatMap((range) => {
      const [low, high = low] = range.split("-");
      const length = Number(BigInt(high) - BigInt(low)) + 1;
      return Array.from({ length }, (_, i) => prefix + String(BigInt(low) + BigInt(i)).padStart(low.length, "0") + suffix);
    }),
  );
  return rack.expanded;
}
