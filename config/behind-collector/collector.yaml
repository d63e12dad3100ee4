# Sends spans and logs out to evalcol, and takes them back on a receiver of their own.
# Logs go too, since some libraries record the question and the answer there.
#
#   otelcol --config config/behind-collector/collector.yaml

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:LISTEN_GRPC:-localhost:4317}
      http:
        endpoint: ${env:LISTEN_HTTP:-localhost:4318}
  otlp/scored:
    protocols:
      grpc:
        endpoint: ${env:LISTEN_SCORED:-localhost:14319}

exporters:
  otlp_grpc/evalcol:
    endpoint: ${env:EVALCOL_ENDPOINT:-localhost:14317}
    tls: {insecure: true}
  otlp_http/backend:
    endpoint: ${env:BACKEND_URL:-http://localhost:24318}

service:
  pipelines:
    traces: {receivers: [otlp], exporters: [otlp_grpc/evalcol]}
    logs: {receivers: [otlp], exporters: [otlp_grpc/evalcol]}
    traces/scored: {receivers: [otlp/scored], exporters: [otlp_http/backend]}
    logs/scored: {receivers: [otlp/scored], exporters: [otlp_http/backend]}
    metrics: {receivers: [otlp], exporters: [otlp_http/backend]}
