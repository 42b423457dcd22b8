global:
  scrape_interval: 15s
rule_files:
  - alerts.yaml
scrape_configs:
  # The admin port answers to this name only if it is in trimtab's allowed_hosts.
  - job_name: trimtab
    static_configs:
      - targets: ["trimtab:8485"]
