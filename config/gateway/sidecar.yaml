# service -> sidecar -> gateway -> Collector -> backend
#
# One beside each service. It runs the checks that cost nothing, and needs no judge's key.
#
#   evalcol run --config config/gateway/sidecar.yaml

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:LISTEN_GRPC:-localhost:4317}
      http:
        endpoint: ${env:LISTEN_HTTP:-localhost:4318}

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
    endpoint: ${env:GATEWAY_ENDPOINT:-localhost:14319}
    tls: {insecure: true}
  prometheus:
    endpoint: ${env:LISTEN_METRICS:-localhost:9464}
