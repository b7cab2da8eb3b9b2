global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [rules.yml]

scrape_configs:
  # Compose answers a service's name with the address of each of its containers.
  - job_name: churnwatch-worker
    dns_sd_configs: [{ names: [worker], type: A, port: 9464 }]
  - job_name: churnwatch-trainer
    dns_sd_configs: [{ names: [trainer], type: A, port: 9465 }]
  - job_name: churnwatch-deliver
    dns_sd_configs: [{ names: [deliver], type: A, port: 9467 }]
  - job_name: churnwatch-receive
    dns_sd_configs: [{ names: [receive], type: A, port: 9468 }]
  - job_name: churnwatch-pull
    dns_sd_configs: [{ names: [pull], type: A, port: 9469 }]
