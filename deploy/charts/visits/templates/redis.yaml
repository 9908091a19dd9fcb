apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-redis
spec:
  clusterIP: None
  selector: {app: {{ .Release.Name }}-redis}
  ports:
  - {name: redis, port: 6379}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name }}-redis
spec:
  serviceName: {{ .Release.Name }}-redis
  selector:
    matchLabels: {app: {{ .Release.Name }}-redis}
  template:
    metadata:
      labels: {app: {{ .Release.Name }}-redis}
    spec:
      containers:
      - name: redis
        image: {{ .Values.redis.image | quote }}
        command: [redis-server, --dir, /data, --appendonly, "yes", --appendfsync, always, --protected-mode, "no"]
        readinessProbe:
          exec: {command: [redis-cli, -e, dbsize]}
          periodSeconds: 2
          timeoutSeconds: 5
        volumeMounts:
        - {name: data, mountPath: /data}
  volumeClaimTemplates:
  - metadata: {name: data}
    spec:
      accessModes: [ReadWriteOnce]
      resources:
        requests: {storage: {{ .Values.redis.storage | quote }}}
