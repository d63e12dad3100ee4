# Deals whole traces, each with its logs, to several evalcols. Needs the contrib distribution.
#
#   otelcol --config config/load-balancing/collector.yaml

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:LISTEN_GRPC:-localhost:4317}
      http:
        endpoint: ${env:LISTEN_HTTP:-localhost:4318}

exporters:
  load_balancing:
    # Said outright: logs are routed by service otherwise, and would miss their spans.
    routing_key: traceID
    protocol:
      otlp:
        tls: {insecure: true}
    resolver:
      # On Kubernetes, name a headless service instead: `dns: {hostname: evalcol, port: "4317"}`.
      static:
        hostnames:
          - ${env:EVALCOL_ENDPOINT_1:-localhost:14317}
          - ${env:EVALCOL_ENDPOINT_2:-localhost:14319}
  otlp_http/backend:
    endpoint: ${env:BACKEND_URL:-http://localhost:24318}

service:
  pipelines:
    traces: {receivers: [otlp], exporters: [load_balancing]}
    logs: {receivers: [otlp], exporters: [load_balancing]}
    metrics: {receivers: [otlp], exporters: [otlp_http/backend]}
