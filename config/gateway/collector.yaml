# The Collector behind the gateway. Verdicts that missed their spans come as log records.
#
#   otelcol --config config/gateway/collector.yaml

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:LISTEN_GRPC:-localhost:14317}

exporters:
  otlp_http/backend:
    endpoint: ${env:BACKEND_URL:-http://localhost:24318}

service:
  pipelines:
    traces: {receivers: [otlp], exporters: [otlp_http/backend]}
    logs: {receivers: [otlp], exporters: [otlp_http/backend]}
    metrics: {receivers: [otlp], exporters: [otlp_http/backend]}
