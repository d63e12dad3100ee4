apiVersion: 1
providers:
  - name: evalcol
    type: file
    options: {path: /etc/grafana/dashboards}
