global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: wood-monitor
    dns_sd_configs: # Compose gives the service's name one address for each replica.
      - {names: [monitor], type: A, port: 9108}
