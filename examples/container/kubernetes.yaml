apiVersion: apps/v1
kind: Deployment
metadata:
  name: fairgate
spec:
  # The server must have room for (replicas + maxSurge + those that are draining) × --pool-size backends.
  replicas: 2
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  selector:
    matchLabels: { app: fairgate }
  template:
    metadata:
      labels: { app: fairgate }
    spec:
      # More than the sleep below, plus shutdown_timeout, plus 1 s to cancel what is still running.
      terminationGracePeriodSeconds: 30
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: fairgate
          image: registry.example.com/fairgate:0.1.0
          args:
            - postgres://app@postgres:5432/appdb
            - --password-file=/secrets/password
            - --pool-size=10
            - --set=shutdown_timeout=20
          ports:
            - { name: postgres, containerPort: 6432 }
            - { name: metrics, containerPort: 9127 }
          readinessProbe:
            httpGet: { path: /ready, port: metrics }
            periodSeconds: 2
          # Not /ready: a restart does not mend a database that is down.
          livenessProbe:
            httpGet: { path: /metrics, port: metrics }
            timeoutSeconds: 5
          lifecycle:
            # The Service goes on sending new clients for a moment after a pod is told to stop.
            preStop:
              exec: { command: [sleep, "5"] }
          resources:
            requests: { cpu: 250m, memory: 128Mi }
            limits: { memory: 512Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: secrets, mountPath: /secrets, readOnly: true }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: secrets
          secret: { secretName: fairgate, defaultMode: 288 } # 0440
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: fairgate
spec:
  selector: { app: fairgate }
  # A request to cancel is a connection of its own, and must reach the same pod as its client.
  sessionAffinity: ClientIP
  ports:
    - { name: postgres, port: 5432, targetPort: postgres }
