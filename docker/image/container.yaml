# What any container needs. The image reads /etc/evalcol/config.yaml on top of this.
receivers:
  otlp:
    protocols:
      grpc: {endpoint: "0.0.0.0:4317"}
      http: {endpoint: "0.0.0.0:4318"}
storage: {directory: /var/lib/evalcol}
exporters:
  prometheus: {endpoint: "0.0.0.0:9464"} # also answers the health check
