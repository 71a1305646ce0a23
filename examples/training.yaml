# A launcher, and 128 one-GPU workers in one block. Each 64 of them share an NVLink domain.
- id: train
  within: block
  roles:
    - {name: launcher, pods: 1, gpus: 0, resources: {cpu: 8, memory: 16Gi}}
    - name: worker
      pods: 128
      gpus: 1
      resources: {cpu: 32, memory: 200Gi}
      layers: [{level: rack, size: 64}]
