# The alerts and the dashboard expect these job names, and one cluster.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: nsqd
    static_configs:
      - targets: ["nsqd-1:4151", "nsqd-2:4151", "nsqd-3:4151"]
  - job_name: nsqlookupd
    static_configs:
      - targets: ["lookupd-1:4161", "lookupd-2:4161"]
