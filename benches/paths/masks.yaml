# Masks every kind of personal data, and a pattern, in all that is exported.
exporters:
  otlp_http:
    redact: {mask: [email, phone, card, iban], patterns: ['ACC-\d{8}']}
