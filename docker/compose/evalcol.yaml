# Checks for the stack's sample traffic. The image supplies the listeners and the storage.
when: {has_role: genai}

evaluators:
  - MaxDuration: {seconds: 4s, evaluation_name: fast}
  - NoMatchingSpan: {query: {name_contains: delete_database}, evaluation_name: safe}
  - NoMatchingSpan: {query: {has_status: error}, evaluation_name: no_errors}
  - ToolCorrectness: {expected_tools: [lookup_order], allow_extra: true, evaluation_name: looked_up_order}
  - Contains: {value: order, case_sensitive: false, evaluation_name: on_topic}

# The canary misses several of these, so that alerts fire.
objectives: {fast: 0.9, safe: 1.0, no_errors: 0.9, looked_up_order: 0.99, on_topic: 0.95}

limits: {memory_mib: 256}

exporters:
  otlp_grpc:
    endpoint: collector:4317
    tls: {insecure: true}
    signals: [traces] # all that Jaeger takes
  report:
    endpoint: "0.0.0.0:9465"
    url: http://localhost:9465/
    auth: {bearer_tokens: ["${env:EVALCOL_PAGE_TOKEN}"]}
