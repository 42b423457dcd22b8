apiVersion: 1
providers:
  - name: trimtab
    folder: trimtab
    type: file
    options:
      path: /etc/grafana/dashboards
