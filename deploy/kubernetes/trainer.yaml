apiVersion: apps/v1
kind: Deployment
metadata:
  name: churnwatch-trainer
spec:
  replicas: 1
  strategy: { type: Recreate }
  selector:
    matchLabels: { app.kubernetes.io/component: trainer }
  template:
    metadata:
      labels: { app.kubernetes.io/component: trainer }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "9465" }
    spec:
      volumes: [{ name: data, persistentVolumeClaim: { claimName: churnwatch-data } }]
      containers:
        - name: churnwatch
          args: [trainer]
          ports: [{ name: http, containerPort: 9465 }]
          volumeMounts: [{ name: data, mountPath: /data }]
          resources:
            requests: { cpu: 500m, memory: 2Gi }
            limits: { cpu: "2", memory: 4Gi }
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: churnwatch-data
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: { storage: 20Gi }
