# If a new version makes no progress for a minute, the Deployment returns to its last healthy one.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: auto-rollback
  annotations:
    kelpie.dev/auto-rollback: "true"
spec:
  replicas: 2
  progressDeadlineSeconds: 60
  selector:
    matchLabels: {app: auto-rollback}
  template:
    metadata:
      labels: {app: auto-rollback}
    spec:
      containers:
        - name: main
          image: localhost/kelpie-pod:1
          args: [serve, "8080", v1]
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /, port: http}
