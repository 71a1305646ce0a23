# Two blocks of three NVL72 racks. docs/placement.md works through it.
version: 1
levels: [block, rack]
spares: {policy: per-rack, per_rack: 2}
nodes:
  - {names: "r0n[00-17]", path: [b0, r0]}
  - {names: "r1n[00-17]", path: [b0, r1]}
  - {names: "r2n[00-17]", path: [b0, r2]}
  - {names: "r3n[00-17]", path: [b1, r3]}
  - {names: "r4n[00-17]", path: [b1, r4]}
  - {names: "r5n[00-17]", path: [b1, r5]}
down: r3n05
jobs:
  - {id: serve, nodes: 10, slices: ["r0n[00-09]"], movable: true}
  - {id: tune, nodes: 4, slices: ["r5n[00-03]"], movable: true}
