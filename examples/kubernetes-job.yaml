# 32 pods of 4 GPUs, in two slices that each sit on one NVLink domain.
apiVersion: batch/v1
kind: Job
metadata: {name: train}
spec:
  completionMode: Indexed
  completions: 32
  parallelism: 32
  # With these two, a pod that is evicted or loses its node comes back soon, and does not count as a failure.
  backoffLimitPerIndex: 3
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget}]
  template:
    metadata:
      annotations:
        kueue.x-k8s.io/podset-slice-required-topology: nvidia.com/gpu.clique
        kueue.x-k8s.io/podset-slice-size: "16"
    spec:
      schedulingGates: [{name: rackfit/gang}]
      restartPolicy: Never
      tolerations: [{key: nvidia.com/gpu, operator: Exists}]
      containers:
        - name: train
          image: my-training-image
          resources:
            limits: {nvidia.com/gpu: 4}
