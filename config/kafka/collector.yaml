# Writes everything to Kafka, keyed so that the spans and logs of a trace share a partition number.
#
#   otelcol --config config/kafka/collector.yaml

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:LISTEN_GRPC:-localhost:4317}
      http:
        endpoint: ${env:LISTEN_HTTP:-localhost:4318}

exporters:
  kafka:
    brokers: ${env:KAFKA_BROKERS:-localhost:9092}
    partition_traces_by_id: true
    partition_logs_by_trace_id: true
    producer:
      required_acks: all # the default loses records when a leader fails

service:
  pipelines:
    traces: {receivers: [otlp], exporters: [kafka]}
    logs: {receivers: [otlp], exporters: [kafka]}
    metrics: {receivers: [otlp], exporters: [kafka]}
