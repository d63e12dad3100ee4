global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files:
  - /etc/prometheus/evalcol/*.yaml # written by the `rules` service

scrape_configs:
  - job_name: evalcol
    static_configs:
      - targets: ["evalcol:9464"]
