# service -> evalcol -> Collector with tail_sampling -> backend
#
# Scores every trace before any is sampled away, so pass rates are those of all traffic.
#
#   evalcol run --config config/tail-sampling/evalcol.yaml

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

judge:
  hold: 30s # for any judge that you add; the Collector's decision_wait must cover it

exporters:
  otlp_grpc:
    endpoint: ${env:COLLECTOR_ENDPOINT:-localhost:14317}
    tls: {insecure: true}
  prometheus:
    endpoint: ${env:LISTEN_METRICS:-localhost:9464}
