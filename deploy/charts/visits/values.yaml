greeting: Hello
web:
  image: busybox:1.37
  replicas: 2
redis:
  image: redis:7
  storage: 1Gi
