# Beside a service: take its OTLP, score each GenAI trace, and pass everything on to a Collector.
#
#   COLLECTOR_ENDPOINT=collector:4317 evalcol run --config config/sidecar.yaml

receivers:
  otlp:
    protocols:
      grpc: {endpoint: "localhost:4317"}
      http: {endpoint: "localhost:4318"}

when: {has_role: genai} # leave health checks alone

evaluators:
  - MaxDuration: {seconds: 10s, evaluation_name: fast}
  - NoMatchingSpan: {query: {has_status: error}, evaluation_name: no_errors}
  - MaxTokens: 20000

objectives:
  fast: 0.95
  no_errors: 0.99

exporters:
  otlp_grpc:
    endpoint: ${env:COLLECTOR_ENDPOINT:-localhost:14317}
    tls: {insecure: true}
  prometheus: {endpoint: "localhost:9464"}
