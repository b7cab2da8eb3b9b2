apiVersion: apps/v1
kind: Deployment
metadata:
  name: churnwatch-deliver
spec:
  # Set this to 1 once the Secret has a destination. More than one would send alerts twice.
  replicas: 0
  strategy: { type: Recreate }
  selector:
    matchLabels: { app.kubernetes.io/component: deliver }
  template:
    metadata:
      labels: { app.kubernetes.io/component: deliver }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "9467" }
    spec:
      # Its queue lies beside the trainer's archive, where `forget` and `backup` find it. Only one node can mount that.
      affinity:
        podAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: { app.kubernetes.io/component: trainer }
      volumes: [{ name: data, persistentVolumeClaim: { claimName: churnwatch-data } }]
      containers:
        - name: churnwatch
          args: [deliver]
          ports: [{ name: http, containerPort: 9467 }]
          volumeMounts: [{ name: data, mountPath: /data }]
          resources:
            requests: { cpu: 100m, memory: 256Mi }
            # The weekly mail loads the customer table for a minute, as a console does.
            limits: { cpu: "1", memory: 2Gi }
