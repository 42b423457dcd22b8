apiVersion: apps/v1
kind: Deployment
metadata:
  name: trimtab-valkey
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: trimtab-valkey }
  template:
    metadata:
      labels: { app.kubernetes.io/name: trimtab-valkey }
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: valkey
          image: valkey/valkey:8.1-alpine
          # Replicas write again what it loses, so it needs no disk.
          args: [valkey-server, --save, "", --maxmemory, 200mb, --maxmemory-policy, allkeys-lru]
          readinessProbe:
            tcpSocket: { port: 6379 }
          resources:
            requests: { cpu: 50m, memory: 64Mi }
            limits: { memory: 320Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
---
apiVersion: v1
kind: Service
metadata:
  name: trimtab-valkey
spec:
  selector: { app.kubernetes.io/name: trimtab-valkey }
  ports:
    - port: 6379
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: trimtab-valkey
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/name: trimtab-valkey }
  ingress:
    - from:
        - podSelector:
            matchLabels: { app.kubernetes.io/name: trimtab }
