# The namespace, and all that the controller may do in it.
apiVersion: v1
kind: Namespace
metadata:
  name: slotwise
  labels:
    # The right to create pods must not be a way onto the nodes.
    pod-security.kubernetes.io/enforce: baseline
    pod-security.kubernetes.io/warn: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: slotwise
  namespace: slotwise
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: slotwise
  namespace: slotwise
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, list, delete]
  # A worker's token goes in a Secret that its pod owns, and that Kubernetes deletes with the pod.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: slotwise
  namespace: slotwise
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: slotwise
subjects:
  - kind: ServiceAccount
    name: slotwise
    namespace: slotwise
