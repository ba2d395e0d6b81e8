# The controller, its settings and its state. Apply rights.yaml first, and put your image in both places.
apiVersion: v1
kind: ConfigMap
metadata:
  name: slotwise
  namespace: slotwise
data:
  slotwise.toml: |
    [controller]
    listen = "0.0.0.0:8470"
    # The controller makes a certificate for this name, and hands its pods the authority to trust.
    url = "https://slotwise.slotwise.svc:8470"

    [pools.small]
    cpus = 2
    memory = "4GB"
    max_workers = 10
    provider = { kind = "kubernetes", image = "registry.example/slotwise:0.3.0" }
---
apiVersion: v1
kind: Service
metadata:
  name: slotwise
  namespace: slotwise
spec:
  selector:
    app.kubernetes.io/name: slotwise
  # Agents must reach the controller even while it is not ready, or their leases would run out.
  publishNotReadyAddresses: true
  ports:
    - name: https
      port: 8470
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: slotwise-state
  namespace: slotwise
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 10Gi
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: slotwise
  namespace: slotwise
spec:
  # A state folder has one controller, so the old one stops before the new one starts.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: slotwise
  template:
    metadata:
      labels:
        app.kubernetes.io/name: slotwise
    spec:
      serviceAccountName: slotwise
      enableServiceLinks: false
      terminationGracePeriodSeconds: 120
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        # Otherwise every start would open the tokens in the state folder to the group.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: controller
          image: registry.example/slotwise:0.3.0
          args: [serve, -c, /etc/slotwise/slotwise.toml, --state, /var/lib/slotwise/state]
          ports:
            - name: https
              containerPort: 8470
          startupProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: settings, mountPath: /etc/slotwise, readOnly: true}
            - {name: state, mountPath: /var/lib/slotwise}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: settings
          configMap: {name: slotwise}
        - name: state
          persistentVolumeClaim: {claimName: slotwise-state}
        - name: tmp
          emptyDir: {}
