# Two blocks of two NVL72 racks, with CPUs and memory, and two nodes with no GPUs in each block.
levels: [block, rack]
nodes:
  - {names: "r0n[00-17]", path: [b0, r0], resources: &tray {cpu: 144, memory: 900Gi, pods: 110}, used: &daemons {cpu: 2}}
  - {names: "r1n[00-17]", path: [b0, r1], resources: *tray, used: *daemons}
  - {names: "r2n[00-17]", path: [b1, r2], resources: *tray, used: *daemons}
  - {names: "r3n[00-17]", path: [b1, r3], resources: *tray, used: *daemons}
  - {names: "cpu[0-1]", path: [b0, service], gpus: 0, resources: &server {cpu: 64, memory: 256Gi, pods: 110}}
  - {names: "cpu[2-3]", path: [b1, service], gpus: 0, resources: *server}
