# A disaggregated server: routers on different nodes, prefill in one rack, and two to six decode replicas of four nodes.
- id: serve
  within: block
  roles:
    - {name: router, pods: 2, gpus: 0, resources: {cpu: 8}, max_per_node: 1}
    - {name: prefill, pods: 8, gpus: 2, resources: {cpu: 30, memory: 200Gi}, within: rack}
    - name: decode
      pods: 24
      min_pods: 8
      gpus: 4
      resources: {cpu: 120, memory: 800Gi}
      layers: [{level: rack, size: 4}]
