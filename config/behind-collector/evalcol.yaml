# services -> Collector -> evalcol -> the same Collector -> backend
#
# One evalcol for services that already send to a Collector.
#
#   evalcol run --config config/behind-collector/evalcol.yaml

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:LISTEN_GRPC:-localhost:14317}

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
    endpoint: ${env:COLLECTOR_ENDPOINT:-localhost:14319} # `otlp/scored`; the other receiver would be a loop
    tls: {insecure: true}
  prometheus:
    endpoint: ${env:LISTEN_METRICS:-localhost:9464}
