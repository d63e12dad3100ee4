# The one evalcol that all sidecars send to. It holds the judge's key (OPENAI_API_KEY) and the
# budget, and judges only what passed their checks.
#
#   evalcol run --config config/gateway/gateway.yaml

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:LISTEN_GRPC:-localhost:14319}

judge:
  model: ${env:JUDGE_MODEL:-openai:gpt-5.2}
  budget: {calls_per_hour: 1000} # for all services together

when: {has_role: genai} # leave health checks alone

evaluators:
  # A sidecar's verdict is taken as it is. This runs only on a trace that comes without one.
  - NoMatchingSpan: {query: {has_status: error}, evaluation_name: no_errors}
  - Correctness: {requires: [no_errors]}

objectives:
  Correctness: 0.9

exporters:
  otlp_grpc:
    endpoint: ${env:COLLECTOR_ENDPOINT:-localhost:14317}
    tls: {insecure: true}
  prometheus:
    endpoint: ${env:LISTEN_METRICS:-localhost:19464}
