# A stack to try evalcol on one machine: docker compose --file docker/compose.yaml up --build
#
#   traffic -> evalcol -> collector -> jaeger
#                 ^
#              prometheus <- grafana
#
# Ports are published on loopback only, since the pages have no real passwords.
name: evalcol

x-evalcol: &evalcol
  build: {context: .., dockerfile: docker/Dockerfile}
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-page-token: &page-token
  EVALCOL_PAGE_TOKEN: ${EVALCOL_PAGE_TOKEN:-evalcol}

services:
  # A made-up support agent, whose canary version is worse than its stable one.
  traffic:
    <<: *evalcol
    command: [demo, --send, "http://evalcol:4318"]
    healthcheck: {disable: true}
    depends_on:
      evalcol: {condition: service_healthy}

  evalcol:
    <<: *evalcol
    environment: *page-token
    volumes:
      - ./compose/evalcol.yaml:/etc/evalcol/config.yaml:ro
      - journal:/var/lib/evalcol
    ports:
      - 127.0.0.1:4317:4317 # OTLP, for your own application
      - 127.0.0.1:4318:4318
      - 127.0.0.1:9465:9465 # the live page
    mem_limit: 320m # limits.memory_mib and a quarter
    stop_grace_period: 30s # more than shutdown_timeout
    depends_on: [collector]

  # Writes the alerting rules for the objectives in evalcol.yaml, and exits.
  rules:
    <<: *evalcol
    command: [alerts, --config, /etc/evalcol/config.yaml, --output, /var/lib/evalcol/rules.yaml]
    environment: *page-token
    healthcheck: {disable: true}
    volumes:
      - ./compose/evalcol.yaml:/etc/evalcol/config.yaml:ro
      - rules:/var/lib/evalcol

  collector:
    image: otel/opentelemetry-collector:0.165.0
    command: [--config, /etc/otelcol/config.yaml]
    volumes:
      - ./compose/collector.yaml:/etc/otelcol/config.yaml:ro
    depends_on: [jaeger]

  jaeger:
    image: jaegertracing/jaeger:2.19.0
    ports:
      - 127.0.0.1:16686:16686

  prometheus:
    image: prom/prometheus:v3.8.0
    command: [--config.file=/etc/prometheus/prometheus.yml, --storage.tsdb.path=/prometheus]
    volumes:
      - ./compose/prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - rules:/etc/prometheus/evalcol:ro
      - metrics:/prometheus
    ports:
      - 127.0.0.1:9090:9090
    depends_on:
      rules: {condition: service_completed_successfully}

  grafana:
    image: grafana/grafana:12.3.1
    environment:
      # Anyone may look, and nobody can log in.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/evalcol.json
      # No reports to Grafana Labs, and no downloads.
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"
      GF_SECURITY_DISABLE_GRAVATAR: "true"
    volumes:
      - ./compose/grafana/datasources.yaml:/etc/grafana/provisioning/datasources/evalcol.yaml:ro
      - ./compose/grafana/dashboards.yaml:/etc/grafana/provisioning/dashboards/evalcol.yaml:ro
      - ../config/grafana-dashboard.json:/etc/grafana/dashboards/evalcol.json:ro
    ports:
      - 127.0.0.1:3000:3000
    depends_on: [prometheus]

volumes:
  journal:
  metrics:
  rules:
