# services -> Collector with load_balancing -> several evalcols -> backend
#
# Each instance runs this file. On one host, give each its own LISTEN_GRPC, LISTEN_METRICS and
# XDG_STATE_HOME, under which it keeps its journal.
#
#   evalcol run --config config/load-balancing/evalcol.yaml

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
  - NoPii # reads the answer, which may be in a log record

objectives:
  fast: 0.95
  no_errors: 0.99

exporters:
  otlp_http/backend:
    endpoint: ${env:BACKEND_URL:-http://localhost:24318}
  prometheus:
    endpoint: ${env:LISTEN_METRICS:-localhost:9464}
