apiVersion: 1
providers:
  - { name: churnwatch, type: file, options: { path: /etc/grafana/provisioning/dashboards } }
