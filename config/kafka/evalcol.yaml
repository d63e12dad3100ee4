# services -> Collectors -> Kafka -> any number of evalcol instances -> backend
#
# Give otlp_spans and otlp_logs the same number of partitions, and every topic a `max.message.bytes` of at
# least 10000000. Needs a build with `--features kafka`.
#
#   evalcol run --config config/kafka/evalcol.yaml

receivers:
  kafka:
    brokers: ${env:KAFKA_BROKERS:-localhost:9092}
    group_id: evalcol

when: {has_role: genai} # leave health checks alone

evaluators:
  - MaxDuration: {seconds: 10s, evaluation_name: fast}
  - NoMatchingSpan: {query: {has_status: error}, evaluation_name: no_errors}
  - MaxToolCalls: 8

objectives:
  fast: 0.95
  no_errors: 0.99

exporters:
  otlp_http:
    endpoint: ${env:BACKEND_URL:-http://localhost:24318}
  prometheus:
    endpoint: ${env:LISTEN_METRICS:-localhost:9464}
