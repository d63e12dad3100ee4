# Exports no message content.
exporters:
  otlp_http:
    redact: {drop_content: true}
