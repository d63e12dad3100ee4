global: {scrape_interval: 2s, evaluation_interval: 2s}   # short, to see the alert at once
rule_files: [rules.yaml]
scrape_configs:
  - job_name: evalcol
    static_configs: [{targets: ["localhost:9464"]}]
