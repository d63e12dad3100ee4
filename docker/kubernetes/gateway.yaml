# One evalcol for many services, at evalcol:4317 (gRPC) and evalcol:4318 (HTTP), with a journal
# that outlives the Pod. Set the image and the Collector's address.
apiVersion: v1
kind: ConfigMap
metadata:
  name: evalcol-gateway
data:
  config.yaml: |
    receivers:
      otlp:
        protocols:
          grpc: {endpoint: ":4317"}
          http: {endpoint: ":4318"}
    when: {has_role: genai}
    evaluators:
      - MaxDuration: {seconds: 10s, evaluation_name: fast}
      - NoMatchingSpan: {query: {has_status: error}, evaluation_name: no_errors}
    objectives: {fast: 0.95, no_errors: 0.99}
    limits: {memory_mib: 1024}
    storage: {directory: /var/lib/evalcol, max_size_mib: 8192}
    shutdown_timeout: 25s
    exporters:
      otlp_grpc: {endpoint: "otel-collector:4317", tls: {insecure: true}}
      prometheus: {endpoint: ":9464"} # also answers the probes
---
apiVersion: v1
kind: Service
metadata:
  name: evalcol
  labels: {app.kubernetes.io/name: evalcol}
spec:
  clusterIP: None
  # An instance with no room tells senders to retry. Taking it out of DNS would send the rest of
  # its open traces to another.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: evalcol}
  ports:
    - {name: otlp-grpc, port: 4317, targetPort: otlp-grpc, appProtocol: grpc}
    - {name: otlp-http, port: 4318, targetPort: otlp-http, appProtocol: http}
    - {name: metrics, port: 9464, targetPort: metrics, appProtocol: http}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: evalcol
spec:
  # Raise this only behind something that routes by trace id, or traces will be split.
  replicas: 1
  serviceName: evalcol
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: evalcol}
  template:
    metadata:
      labels: {app.kubernetes.io/name: evalcol}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      terminationGracePeriodSeconds: 30 # shutdown_timeout, and 5 s to spare
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch # or each start would open the journal's files to the group
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: evalcol
          image: evalcol:0.1.0
          args: [run, --config, /etc/evalcol/config.yaml]
          ports:
            - {name: otlp-grpc, containerPort: 4317}
            - {name: otlp-http, containerPort: 4318}
            - {name: metrics, containerPort: 9464}
          startupProbe: # a start reads the journal first
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
          resources: # limits.memory_mib and a quarter
            requests: {cpu: 500m, memory: 1280Mi}
            limits: {memory: 1280Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/evalcol, readOnly: true}
            - {name: journal, mountPath: /var/lib/evalcol}
      volumes:
        - name: config
          configMap: {name: evalcol-gateway}
  volumeClaimTemplates:
    - metadata:
        name: journal
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi} # storage.max_size_mib, a tenth more for refused data, and the page's history
