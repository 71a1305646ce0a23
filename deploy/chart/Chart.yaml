apiVersion: v2
name: rackfit
description: Gang placement for GPU clusters built from NVLink racks
version: 0.2.0
appVersion: 0.2.0
# A gated pod's node affinity can be narrowed in every version from this one.
kubeVersion: ">=1.30.0-0"
