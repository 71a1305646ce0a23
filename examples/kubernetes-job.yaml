# 32 pods of 4 GPUs, in two slices that each sit on one NVLink domain.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
  annotations:
    # The Job controller waits longer after each eviction, up to 10 minutes. This keeps the gang's nodes meanwhile.
    rackfit/hold-s: "660"
spec:
  completionMode: Indexed
  completions: 32
  parallelism: 32
  # With these two, a pod that is evicted or loses its node uses up no retry, and holds up only its own index.
  backoffLimitPerIndex: 3
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget}]
  template:
    metadata:
      annotations:
        rackfit/podset-slice-required-topology: nvidia.com/gpu.clique
        rackfit/podset-slice-size: "16"
    spec:
      schedulingGates: [{name: rackfit/gang}]
      restartPolicy: Never
      tolerations: [{key: nvidia.com/gpu, operator: Exists}]
      containers:
        - name: train
          image: my-training-image
          resources:
            limits: {nvidia.com/gpu: 4}
