object:
  apiVersion: v1
  kind: Service
  metadata: {name: web}
  spec:
    selector: {app: web}
    ports: [{name: http, port: 80, targetPort: http, protocol: TCP, appProtocol: http}]
    sessionAffinity: ClientIP
    sessionAffinityConfig: {clientIP: {timeoutSeconds: 60}}
    internalTrafficPolicy: Local
    trafficDistribution: PreferClose
    ipFamilyPolicy: SingleStack
    ipFamilies: [IPv4]
---
object:
  apiVersion: v1
  kind: Service
  metadata: {name: public}
  spec:
    type: LoadBalancer
    ports: [{port: 80}]
    externalTrafficPolicy: Local
    externalIPs: [192.0.2.1]
    loadBalancerSourceRanges: [192.0.2.0/24]
    loadBalancerClass: example.com/fast
---
object:
  apiVersion: v1
  kind: Service
  metadata: {name: headless}
  spec: {clusterIP: None}
---
object:
  apiVersion: v1
  kind: Service
  metadata: {name: alias}
  spec: {type: ExternalName, externalName: db.example.com}
---
object:
  apiVersion: v1
  kind: Endpoints
  metadata: {name: outside}
  subsets:
  - addresses: [{ip: 192.0.2.1, hostname: a, nodeName: a}]
    ports: [{name: http, port: 80, protocol: TCP}]
---
object:
  apiVersion: discovery.k8s.io/v1
  kind: EndpointSlice
  metadata: {name: outside-1, labels: {a: b}}
  addressType: IPv4
  endpoints: [{addresses: [192.0.2.1], hostname: a, nodeName: a, hints: {forZones: [{name: a}]}}]
  ports: [{name: http, port: 80, protocol: TCP}]
---
object:
  apiVersion: networking.k8s.io/v1
  kind: Ingress
  metadata: {name: web, annotations: {kubernetes.io/ingress.class: edge}}
  spec:
    ingressClassName: edge
    defaultBackend: {resource: {apiGroup: example.com, kind: Bucket, name: static}}
    tls: [{hosts: ["*.example.com"], secretName: tls}]
    rules:
    - host: a.example.com
      http: {paths: [{path: /a, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}]}
---
object:
  apiVersion: networking.k8s.io/v1
  kind: IngressClass
  metadata: {name: edge}
  spec: {controller: example.com/edge, parameters: {apiGroup: example.com, kind: Settings, name: a, scope: Namespace, namespace: a}}
---
object:
  apiVersion: networking.k8s.io/v1
  kind: NetworkPolicy
  metadata: {name: web}
  spec:
    podSelector: {matchLabels: {app: web}}
    ingress: [{ports: [{port: 80, endPort: 90}], from: [{namespaceSelector: {matchLabels: {a: b}}}]}]
    egress: [{to: [{ipBlock: {cidr: 192.0.2.0/24, except: [192.0.2.0/25]}}]}]
