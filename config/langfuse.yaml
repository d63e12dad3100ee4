# In front of Langfuse: pass spans on, and show their scores there.
#
#   export LANGFUSE_BASE_URL=https://cloud.langfuse.com LANGFUSE_PUBLIC_KEY=... LANGFUSE_SECRET_KEY=...
#   export LANGFUSE_AUTH=$(printf %s "$LANGFUSE_PUBLIC_KEY:$LANGFUSE_SECRET_KEY" | base64 | tr -d '\n')
#   evalcol run --config config/langfuse.yaml
#   evalcol eval --config config/langfuse.yaml --export recordings/

when: {has_role: genai} # leave health checks alone

evaluators:
  - MaxDuration: {seconds: 10s, evaluation_name: fast}
  - NoMatchingSpan: {query: {has_status: error}, evaluation_name: no_errors}

feedback: [thumbs]

exporters:
  otlp_http/langfuse:
    endpoint: ${env:LANGFUSE_BASE_URL:-http://localhost:3000}/api/public/otel
    headers:
      authorization: "Basic ${env:LANGFUSE_AUTH:-}"
      x-langfuse-ingestion-version: "4"
    signals: [traces]
  langfuse:
    endpoint: ${env:LANGFUSE_BASE_URL:-http://localhost:3000}
  prometheus: {endpoint: "localhost:9464"}
