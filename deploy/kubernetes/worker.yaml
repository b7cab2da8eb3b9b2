apiVersion: apps/v1
kind: Deployment
metadata:
  name: churnwatch-worker
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/component: worker }
  template:
    metadata:
      labels: { app.kubernetes.io/component: worker }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "9464" }
    spec:
      containers:
        - name: churnwatch
          args: [worker]
          ports: [{ name: http, containerPort: 9464 }]
          resources:
            requests: { cpu: 500m, memory: 1Gi }
            limits: { cpu: "2", memory: 1536Mi }
