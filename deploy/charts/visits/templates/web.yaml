apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-web
data:
  greeting: {{ .Values.greeting | quote }}
  index.cgi: |
    #!/bin/sh
    count=$(printf 'INCR visits\r\nQUIT\r\n' | nc -w 5 "$REDIS" 6379 | sed -n 's/^:\([0-9]*\).*/\1/p')
    [ -n "$count" ] || { printf 'Status: 503 Redis does not answer\r\n\r\n'; exit; }
    printf 'Content-Type: text/plain\r\n\r\n%s, visitor %s\n' "$(cat greeting)" "$count"
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
spec:
  selector: {app: {{ .Release.Name }}-web}
  ports:
  - {port: 80, targetPort: http}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-web
spec:
  replicas: {{ .Values.web.replicas }}
  selector:
    matchLabels: {app: {{ .Release.Name }}-web}
  template:
    metadata:
      labels: {app: {{ .Release.Name }}-web}
    spec:
      containers:
      - name: web
        image: {{ .Values.web.image | quote }}
        command: [sh, -c, "httpd -p 8080 -h /www; trap exit TERM; sleep 2147483647 & wait"]
        env:
        - {name: REDIS, value: {{ .Release.Name }}-redis-0.{{ .Release.Name }}-redis}
        ports:
        - {name: http, containerPort: 8080}
        readinessProbe:
          tcpSocket: {port: http}
          periodSeconds: 2
        volumeMounts:
        - {name: site, mountPath: /www/cgi-bin}
      volumes:
      - name: site
        configMap: {name: {{ .Release.Name }}-web, defaultMode: 0755}
