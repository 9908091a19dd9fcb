# A new version gets one pod of the five, and waits for
#   kelpie rollout promote canary
# Then it gets three for a minute, and then all. The Service "canary" spreads requests over both
# versions; "canary-new" reaches only the new one.
apiVersion: v1
kind: Service
metadata:
  name: canary
spec:
  selector: {app: canary}
  ports:
    - {port: 80, targetPort: http}
---
apiVersion: v1
kind: Service
metadata:
  name: canary-new
spec:
  selector: {app: canary}
  ports:
    - {port: 80, targetPort: http}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: canary
spec:
  replicas: 5
  strategy:
    type: Canary
    canary:
      canaryService: canary-new
      steps:
        - setWeight: 20
        - pause: {}
        - setWeight: 60
        - pause: {duration: 1m}
  selector:
    matchLabels: {app: canary}
  template:
    metadata:
      labels: {app: canary}
    spec:
      containers:
        - name: main
          image: localhost/kelpie-pod:1
          args: [serve, "8080", v1]
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /, port: http}
