apiVersion: apps/v1
kind: Deployment
metadata:
  name: trimtab
spec:
  # Replicas must share their state to cut a conversation alike; see the valkey overlay.
  replicas: 1
  selector:
    matchLabels: { app.kubernetes.io/name: trimtab }
  template:
    metadata:
      labels: { app.kubernetes.io/name: trimtab }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8485"
    spec:
      # Service links would set TRIMTAB_* variables of their own.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # The pause before stopping, the shutdown timeout, and time to save the state.
      terminationGracePeriodSeconds: 140
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: trimtab
          image: trimtab
          args: [--log-format=json, --threads=2, --shutdown-timeout=120s, --max-buffered-size=256MiB]
          env:
            - { name: TRIMTAB_CONFIG, value: /etc/trimtab/trimtab.toml }
          envFrom:
            - configMapRef: { name: trimtab }
            - secretRef: { name: trimtab }
          ports:
            - { name: api, containerPort: 8484 }
            - { name: admin, containerPort: 8485 }
          livenessProbe:
            httpGet: { path: /healthz, port: admin }
          readinessProbe:
            httpGet: { path: /readyz, port: admin }
            periodSeconds: 5
          lifecycle:
            # Requests keep arriving until every node has heard that the pod is going.
            preStop:
              sleep: { seconds: 10 }
          resources:
            requests: { cpu: 100m, memory: 128Mi }
            limits: { memory: 1Gi }
          volumeMounts:
            - { name: state, mountPath: /var/lib/trimtab }
            - { name: settings, mountPath: /etc/trimtab, readOnly: true }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
      volumes:
        - name: state
          emptyDir: {}
        - name: settings
          configMap: { name: trimtab-settings }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: trimtab
spec:
  # A minimum would keep a single replica's node from ever being drained.
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: trimtab }
---
apiVersion: v1
kind: Service
metadata:
  name: trimtab
spec:
  selector: { app.kubernetes.io/name: trimtab }
  ports:
    - { name: api, port: 8484, targetPort: api }
