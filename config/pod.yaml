# A worker's pod. slotwise sets its name and restart policy, and the first container's command,
# CPU request, memory and GPUs. It adds two labels and some variables, and keeps the rest of the spec.
apiVersion: v1
kind: Pod
metadata:
  annotations:
    # slotwise releases idle workers itself. The node autoscaler should not evict busy ones.
    cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
    karpenter.sh/do-not-disrupt: "true"
spec:
  nodeSelector:
    accelerator: a100
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  securityContext:
    runAsNonRoot: true
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: worker
      image: registry.example/slotwise:0.3.0
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
      volumeMounts:
        # A task runs in the folder that it was submitted from, so mount that at the same path.
        - {name: data, mountPath: /data}
  volumes:
    - name: data
      persistentVolumeClaim: {claimName: data}
