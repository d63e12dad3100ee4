# Keeps every trace that failed an evaluation or may still fail one, and a share of the rest.
# All spans of a trace must reach the same Collector.
#
#   otelcol --config config/tail-sampling/collector.yaml

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:LISTEN_GRPC:-localhost:14317}

processors:
  tail_sampling:
    # Counted from the first span of a trace, and a failure that comes later cannot change the
    # decision. Each service's spans arrive together, but the caller's may follow by the rest of
    # the request, an SDK's 5s and evalcol's judge.hold. This suits requests of up to 55s.
    decision_wait: ${env:DECISION_WAIT:-90s}
    # More than the traces that begin within decision_wait, or some are dropped undecided.
    num_traces: 100000
    # Stragglers of a trace that was kept are kept too.
    decision_cache: {sampled_cache_size: 500000}
    policies:
      - name: failed
        type: boolean_attribute
        boolean_attribute: {key: eval.failed, value: true}
      # The verdict follows as a log record, which a sampler never sees.
      - name: verdict-still-out
        type: boolean_attribute
        boolean_attribute: {key: eval.pending, value: true}
      - name: the-rest
        type: probabilistic
        probabilistic:
          sampling_percentage: ${env:KEEP_PERCENT:-5}

exporters:
  otlp_http/backend:
    endpoint: ${env:BACKEND_URL:-http://localhost:24318}

service:
  pipelines:
    traces: {receivers: [otlp], processors: [tail_sampling], exporters: [otlp_http/backend]}
    logs: {receivers: [otlp], exporters: [otlp_http/backend]}
    metrics: {receivers: [otlp], exporters: [otlp_http/backend]}
