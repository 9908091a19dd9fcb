# Between two and six pods, so that each uses about half of the CPU that it requests. On simulated nodes:
#   kubectl annotate pods -l app=autoscaled kelpie.dev/simulated-cpu=120m --overwrite
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: autoscaled
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: autoscaled}
  minReplicas: 2
  maxReplicas: 6
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 50}
  behavior:
    scaleDown:
      stabilizationWindowSeconds: 60
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: autoscaled
spec:
  selector:
    matchLabels: {app: autoscaled}
  template:
    metadata:
      labels: {app: autoscaled}
    spec:
      containers:
        - name: main
          image: localhost/kelpie-pod:1
          args: [serve, "8080", v1]
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /, port: http}
          resources:
            requests: {cpu: 100m}
