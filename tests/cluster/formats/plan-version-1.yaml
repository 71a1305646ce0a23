version: 1
step_count: 2
slice: 4
slots_before: 0
slots_after: 2
cost: 2400.0
greedy_cost: 2400.0
bound: null
assumes: ""
reached: true
reason: ""
waits_for: []
slots_after_waiting: 2
for_jobs: []
keeps: []
reserves: null
held_cost: 0.0
steps:
  - {"job": "a", "cost": 1200.0, "before": ["r0n0"], "slices": ["r2n2"], "clears": [["b0", "r0"]], "check": "899d48b9"}
  - {"job": "b", "cost": 1200.0, "before": ["r1n0"], "slices": ["r2n3"], "clears": [["b0", "r1"]], "check": "2c960624"}
check: "832fce6e"
