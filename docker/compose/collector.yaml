# Takes scored spans from evalcol, and passes them to Jaeger.
receivers:
  otlp:
    protocols:
      grpc: {endpoint: "collector:4317"}

exporters:
  otlp_grpc:
    endpoint: jaeger:4317
    tls: {insecure: true}

service:
  telemetry:
    metrics: {level: none}
  pipelines:
    traces: {receivers: [otlp], exporters: [otlp_grpc]}
