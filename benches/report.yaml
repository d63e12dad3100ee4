# Turns the report exporter on in the pipeline benchmark: add `--config benches/report.yaml`.
exporters:
  report: {endpoint: "127.0.0.1:0"}
