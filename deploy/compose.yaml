# TRIMTAB_UPSTREAM=http://host.docker.internal:11434 docker compose -f deploy/compose.yaml up
name: trimtab
services:
  trimtab:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    command: ["--allowed-hosts", "trimtab"]
    environment:
      TRIMTAB_UPSTREAM: ${TRIMTAB_UPSTREAM:-https://api.openai.com/v1}
    ports: ["127.0.0.1:8484:8484", "127.0.0.1:8485:8485"]
    extra_hosts: ["host.docker.internal:host-gateway"]
    volumes: ["state:/var/lib/trimtab"]
    read_only: true
    cap_drop: [ALL]
    stop_grace_period: 40s
    restart: unless-stopped
  prometheus:
    image: prom/prometheus:v3.5.0
    command: ["--config.file=/etc/prometheus/prometheus.yaml", "--storage.tsdb.path=/prometheus"]
    volumes: ["./prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    ports: ["127.0.0.1:9090:9090"]
  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/overview.json
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
    ports: ["127.0.0.1:3000:3000"]
volumes:
  state:
  prometheus:
