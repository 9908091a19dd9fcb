# One pod on every node. An update starts the new pod beside the old one, on one node at a time.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: daemon
spec:
  updateStrategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app: daemon}
  template:
    metadata:
      labels: {app: daemon}
    spec:
      containers:
        - name: main
          image: localhost/kelpie-pod:1
          args: [serve, "8080", v1]
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /, port: http}
