apiVersion: 1
providers:
  - {name: wood-monitor, type: file, options: {path: /etc/grafana/dashboards}}
