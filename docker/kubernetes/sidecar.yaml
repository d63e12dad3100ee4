# evalcol beside an application, as a native sidecar (Kubernetes 1.29 or later): it starts before
# the application and stops after it. Set the images and the Collector's address.
apiVersion: v1
kind: ConfigMap
metadata:
  name: evalcol-sidecar
data:
  config.yaml: |
    receivers: # on loopback, so only this Pod can send
      otlp:
        protocols:
          grpc: {endpoint: "localhost:4317"}
          http: {endpoint: "localhost:4318"}
    when: {has_role: genai}
    evaluators:
      - MaxDuration: {seconds: 10s, evaluation_name: fast}
      - NoMatchingSpan: {query: {has_status: error}, evaluation_name: no_errors}
    objectives: {fast: 0.95, no_errors: 0.99}
    limits: {memory_mib: 256}
    storage: {directory: /var/lib/evalcol, max_size_mib: 512}
    shutdown_timeout: 25s
    exporters:
      otlp_grpc: {endpoint: "otel-collector:4317", tls: {insecure: true}}
      prometheus: {endpoint: ":9464"} # also answers the probes
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: support-bot
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: support-bot}
  template:
    metadata:
      labels: {app.kubernetes.io/name: support-bot}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      # 30 s for the application, then evalcol's shutdown_timeout, and 5 s to spare.
      terminationGracePeriodSeconds: 60
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: evalcol
          image: evalcol:0.1.0
          restartPolicy: Always
          args: [run, --config, /etc/evalcol/config.yaml]
          ports:
            - {name: evalcol-metrics, containerPort: 9464}
          # Nothing asks /readyz: an unready sidecar makes its Pod unready, so a full journal
          # would take the application out of service.
          startupProbe:
            httpGet: {path: /healthz, port: evalcol-metrics}
            periodSeconds: 1
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /healthz, port: evalcol-metrics}
            timeoutSeconds: 5
          resources: # limits.memory_mib and a quarter
            requests: {cpu: 50m, memory: 320Mi, ephemeral-storage: 1Gi}
            limits: {memory: 320Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: evalcol-config, mountPath: /etc/evalcol, readOnly: true}
            - {name: evalcol-journal, mountPath: /var/lib/evalcol}
      containers:
        # Sample traffic, in the place of your application. SDKs send to localhost by default.
        - name: app
          image: evalcol:0.1.0
          args: [demo, --send, "http://localhost:4318"]
          resources:
            requests: {cpu: 10m, memory: 64Mi}
            limits: {memory: 64Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      volumes:
        - name: evalcol-config
          configMap: {name: evalcol-sidecar}
        # Outlives a crash of the container, but not the Pod. Past sizeLimit the Pod is evicted,
        # so keep that well above storage.max_size_mib.
        - name: evalcol-journal
          emptyDir: {sizeLimit: 1Gi}
