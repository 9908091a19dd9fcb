# A new version starts in full behind blue-green-preview. It takes real traffic only after
#   kelpie rollout promote blue-green
apiVersion: v1
kind: Service
metadata:
  name: blue-green
spec:
  selector: {app: blue-green}
  ports:
    - {port: 80, targetPort: http}
---
apiVersion: v1
kind: Service
metadata:
  name: blue-green-preview
spec:
  selector: {app: blue-green}
  ports:
    - {port: 80, targetPort: http}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: blue-green
spec:
  replicas: 2
  strategy:
    type: BlueGreen
    blueGreen:
      activeService: blue-green
      previewService: blue-green-preview
      autoPromotionEnabled: false
      scaleDownDelaySeconds: 60
  selector:
    matchLabels: {app: blue-green}
  template:
    metadata:
      labels: {app: blue-green}
    spec:
      containers:
        - name: main
          image: localhost/kelpie-pod:1
          args: [serve, "8080", v1]
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /, port: http}
