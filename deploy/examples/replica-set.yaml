# Three interchangeable pods. A Deployment manages ReplicaSets like this one for you.
apiVersion: apps/v1
kind: ReplicaSet
metadata:
  name: replicas
spec:
  replicas: 3
  selector:
    matchLabels: {app: replicas}
  template:
    metadata:
      labels: {app: replicas}
    spec:
      containers:
        - name: main
          image: localhost/kelpie-pod:1
          args: [serve, "8080", v1]
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /, port: http}
