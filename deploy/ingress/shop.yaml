# `/` leads to the stable version, and `/canary/` to the new one while a rollout holds. Try:
#   kubectl set env deployment/shop VERSION=v2
#   kelpie rollout promote shop
apiVersion: apps/v1
kind: Deployment
metadata: {name: shop}
spec:
  replicas: 2
  strategy:
    type: Canary
    canary:
      stableService: shop
      canaryService: shop-canary
      steps:
      - setWeight: 50
      - pause: {}
  selector:
    matchLabels: {app: shop}
  template:
    metadata:
      labels: {app: shop}
    spec:
      containers:
      - name: web
        image: busybox:1.37
        env:
        - {name: VERSION, value: v1}
        command:
        - sh
        - -c
        - |
          mkdir -p /www/canary
          echo "$VERSION" | tee /www/index.html > /www/canary/index.html
          httpd -p 8080 -h /www
          trap exit TERM; sleep 2147483647 & wait
        readinessProbe:
          tcpSocket: {port: 8080}
          periodSeconds: 2
        # Traefik sends to pods directly, and needs a moment to learn that one is leaving.
        lifecycle:
          preStop: {sleep: {seconds: 10}}
---
apiVersion: v1
kind: Service
metadata: {name: shop}
spec:
  selector: {app: shop}
  ports:
  - {port: 80, targetPort: 8080}
---
apiVersion: v1
kind: Service
metadata: {name: shop-canary}
spec:
  selector: {app: shop}
  ports:
  - {port: 80, targetPort: 8080}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: shop}
spec:
  ingressClassName: traefik
  rules:
  - http:
      paths:
      - path: /
        pathType: Prefix
        backend:
          service: {name: shop, port: {number: 80}}
      - path: /canary
        pathType: Prefix
        backend:
          service: {name: shop-canary, port: {number: 80}}
