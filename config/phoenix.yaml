# In front of Phoenix: pass spans on, and show their scores there as annotations.
#
#   export PHOENIX_COLLECTOR_ENDPOINT=http://phoenix:6006 PHOENIX_API_KEY=...
#   evalcol run --config config/phoenix.yaml
#   evalcol eval --config config/phoenix.yaml --export recordings/
#
# A Phoenix on this host takes port 4317 for itself, so this receives over HTTP alone.

receivers:
  otlp:
    protocols:
      http: {endpoint: "localhost:4318"}

when: {has_role: genai} # leave health checks alone

evaluators:
  - MaxDuration: {seconds: 10s, evaluation_name: fast}
  - NoMatchingSpan: {query: {has_status: error}, evaluation_name: no_errors}

feedback: [thumbs]

exporters:
  otlp_http/phoenix:
    endpoint: ${env:PHOENIX_COLLECTOR_ENDPOINT:-http://localhost:6006}
    headers: {authorization: "Bearer ${env:PHOENIX_API_KEY:-}"}
    signals: [traces] # Phoenix takes no logs or metrics
  phoenix:
    endpoint: ${env:PHOENIX_COLLECTOR_ENDPOINT:-http://localhost:6006}
  prometheus: {endpoint: "localhost:9464"}
