apiVersion: 1
providers:
  - { name: toolfan, type: file, options: { path: /etc/dashboards } }
