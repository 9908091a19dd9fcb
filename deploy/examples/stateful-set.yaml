# The pods stateful-0 and stateful-1, started in that order, each with a name in DNS and a claim of its own.
apiVersion: v1
kind: Service
metadata:
  name: stateful
spec:
  clusterIP: None
  selector: {app: stateful}
  ports:
    - {port: 8080}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: stateful
spec:
  replicas: 2
  serviceName: stateful
  selector:
    matchLabels: {app: stateful}
  template:
    metadata:
      labels: {app: stateful}
    spec:
      containers:
        - name: main
          image: localhost/kelpie-pod:1
          args: [serve, "8080", v1]
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /, port: http}
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 100Mi}
