# Writes everything to Kafka, keyed so that the spans and logs of a trace share a partition number.
#
# First give the topics a `max.message.bytes` of at least 10000000. The Collector drops what they refuse.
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
      max_message_bytes: 10000000 # the default drops any part of a trace that is over 1 MB
    sending_queue:
      # Splits a larger request between its spans, so that every record fits.
      batch: {sizer: bytes, min_size: 0, max_size: 9900000, flush_timeout: 200ms}

service:
  pipelines:
    traces: {receivers: [otlp], exporters: [kafka]}
    logs: {receivers: [otlp], exporters: [kafka]}
    metrics: {receivers: [otlp], exporters: [kafka]}
