# Adds the gate rackfit/gang to the pods that are created in namespaces labelled rackfit/managed=true.
# This is plain YAML, which kubectl can apply too. Before Kubernetes 1.36, the API's version is v1beta1.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata: {name: rackfit}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    namespaceSelector:
      matchLabels: {rackfit/managed: "true"}
    objectSelector:
      matchExpressions: [{key: rackfit/managed, operator: NotIn, values: ["false"]}]
  matchConditions:
    - name: not-gated-for-rackfit-or-for-kueues-topology
      expression: >-
        !object.spec.?schedulingGates.orValue([]).exists(gate, gate.name in ["rackfit/gang", "kueue.x-k8s.io/topology"])
    - name: has-no-node
      expression: object.spec.?nodeName.orValue("") == ""
    - name: not-of-a-daemon-set
      expression: >-
        !object.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == "DaemonSet")
  # A pod that slipped by would start without its gang, and nothing would say so. The policy runs inside the API server,
  # so no outage of rackfit can make it fail.
  failurePolicy: Fail
  # Kueue's webhook runs later, and gives its topology gate even to pods that it will not pin. That is no news.
  reinvocationPolicy: Never
  # Not an ApplyConfiguration, which refuses a pod that sets a variable twice.
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          [has(object.spec.schedulingGates)
            ? JSONPatch{op: "add", path: "/spec/schedulingGates/-", value: {"name": "rackfit/gang"}}
            : JSONPatch{op: "add", path: "/spec/schedulingGates", value: [{"name": "rackfit/gang"}]}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata: {name: rackfit}
spec: {policyName: rackfit}
