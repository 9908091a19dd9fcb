# Stops every old pod before it starts a new one, for programs whose versions must not overlap.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: recreate
spec:
  replicas: 2
  strategy:
    type: Recreate
  selector:
    matchLabels: {app: recreate}
  template:
    metadata:
      labels: {app: recreate}
    spec:
      containers:
        - name: main
          image: localhost/kelpie-pod:1
          args: [serve, "8080", v1]
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /, port: http}
