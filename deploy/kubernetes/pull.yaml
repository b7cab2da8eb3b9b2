apiVersion: apps/v1
kind: Deployment
metadata:
  name: churnwatch-pull
spec:
  # Set this to 1 once the Secret has a shop's key. More than one adds nothing.
  replicas: 0
  strategy: { type: Recreate }
  selector:
    matchLabels: { app.kubernetes.io/component: pull }
  template:
    metadata:
      labels: { app.kubernetes.io/component: pull }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "9469" }
    spec:
      # It imports the history into the trainer's archive, whose volume only one node can mount.
      affinity:
        podAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: { app.kubernetes.io/component: trainer }
      volumes: [{ name: data, persistentVolumeClaim: { claimName: churnwatch-data } }]
      containers:
        - name: churnwatch
          args: [pull]
          ports: [{ name: http, containerPort: 9469 }]
          volumeMounts: [{ name: data, mountPath: /data }]
          # The limits are for the import, which trains the first model.
          resources:
            requests: { cpu: 100m, memory: 256Mi }
            limits: { cpu: "2", memory: 4Gi }
