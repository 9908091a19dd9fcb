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
create:
- gives: {spec: {type: ClusterIP}, status: {loadBalancer: {}}}
- set: {metadata.name: 1a, spec.ports.0.port: 0}
  faults: [Invalid metadata.name, 'Invalid spec.ports[0].port']
- set: {spec.ports.1: {port: 80}}
  faults: ['Duplicate spec.ports[1]', 'Required spec.ports[1].name']
- set: {spec.ports: null}
  faults: [Required spec.ports]
- set: {spec.ports.0.nodePort: 30001}
  faults: ['Forbidden spec.ports[0].nodePort']
- set: {spec.externalTrafficPolicy: Local, spec.loadBalancerClass: a}
  faults: [Forbidden spec.loadBalancerClass, Invalid spec.externalTrafficPolicy]
- set: {spec.ipFamilies: [IPv6]}
  faults: ['Invalid spec.ipFamilies[0]']
- set: {spec.ipFamilyPolicy: RequireDualStack}
  faults: [Invalid spec.ipFamilyPolicy]
- set: {spec.ipFamilyPolicy: PreferDualStack}
  gives: {spec: {ipFamilyPolicy: PreferDualStack}}
update:
- set: {spec.clusterIP: null, spec.clusterIPs: null, spec.ipFamilies: null}
- set: {spec.clusterIP: None}
  faults: ['Invalid spec.clusterIPs[0]']
- set: {spec.type: ExternalName, spec.externalName: a.example}
  gives:
    spec:
      type: ExternalName
      externalName: a.example
      ipFamilies: null
      ipFamilyPolicy: null
      internalTrafficPolicy: null
- set: {spec.type: NodePort}
  gives: {spec: {type: NodePort, externalTrafficPolicy: Cluster}}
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
create:
- gives:
    spec:
      ports: [{protocol: TCP, targetPort: 80}]
      sessionAffinity: None
      ipFamilies: [IPv4]
      ipFamilyPolicy: SingleStack
      allocateLoadBalancerNodePorts: true
      internalTrafficPolicy: Cluster
    status: {loadBalancer: {}}
- set: {spec.clusterIP: None}
  faults: ['Invalid spec.clusterIPs[0]']
- set: {spec.externalIPs: [127.0.0.1]}
  faults: ['Invalid spec.externalIPs[0]']
- set: {spec.type: NodePort}
  faults: [Forbidden spec.LoadBalancerSourceRanges, Forbidden spec.loadBalancerClass]
update:
- set: {spec.type: ClusterIP, spec.loadBalancerSourceRanges: null, spec.externalIPs: null}
  gives:
    spec:
      type: ClusterIP
      externalIPs: null
      loadBalancerSourceRanges: null
      externalTrafficPolicy: null
      allocateLoadBalancerNodePorts: null
      loadBalancerClass: null
- set: {spec.loadBalancerClass: other}
  faults: [Invalid spec.loadBalancerClass]
- set: {spec.externalTrafficPolicy: Cluster}
  gives: {spec: {externalTrafficPolicy: Cluster}}
---
object:
  apiVersion: v1
  kind: Service
  metadata: {name: headless}
  spec: {clusterIP: None}
create:
- gives:
    spec:
      type: ClusterIP
      sessionAffinity: None
      ipFamilies: [IPv4, IPv6]
      ipFamilyPolicy: RequireDualStack
      internalTrafficPolicy: Cluster
    status: {loadBalancer: {}}
---
object:
  apiVersion: v1
  kind: Service
  metadata: {name: alias}
  spec: {type: ExternalName, externalName: db.example.com}
create:
- gives: {spec: {sessionAffinity: None}, status: {loadBalancer: {}}}
- set: {spec.externalName: null}
  faults: [Required spec.externalName]
- set: {spec.clusterIP: 10.96.0.77}
  faults: [Forbidden spec.clusterIPs]
update:
- set: {spec.type: ClusterIP, spec.ports: [{port: 80}]}
  gives:
    spec:
      ports: [{protocol: TCP, port: 80, targetPort: 80}]
      type: ClusterIP
      ipFamilies: [IPv4]
      ipFamilyPolicy: SingleStack
      internalTrafficPolicy: Cluster
---
object:
  apiVersion: v1
  kind: Endpoints
  metadata: {name: outside}
  subsets:
  - addresses: [{ip: 192.0.2.1, hostname: a, nodeName: a}]
    ports: [{name: http, port: 80, protocol: TCP}]
create:
- set: {}
- set: {subsets.0.addresses.0.ip: 127.0.0.1}
  faults: ['Invalid subsets[0].addresses[0].ip']
- set: {subsets.0.ports.1: {port: 81}}
  faults: ['Required subsets[0].ports[1].name']
- set: {subsets.0.addresses: null}
  faults: ['Required subsets[0]']
---
object:
  apiVersion: discovery.k8s.io/v1
  kind: EndpointSlice
  metadata: {name: outside-1, labels: {a: b}}
  addressType: IPv4
  endpoints: [{addresses: [192.0.2.1], hostname: a, nodeName: a, hints: {forZones: [{name: a}]}}]
  ports: [{name: http, port: 80, protocol: TCP}]
create:
- gives: {metadata: {generation: 1}, endpoints: [{conditions: {}}]}
- set: {addressType: IPv6}
  faults: ['Invalid endpoints[0].addresses']
- set: {addressType: FQDN, endpoints.0.addresses: [one]}
  faults: ['Invalid endpoints[0].addresses[0]']
- set: {endpoints.0.addresses: [127.0.0.1]}
  faults: ['Invalid endpoints[0].addresses[0]']
update:
- set: {addressType: FQDN, endpoints: null}
  faults: [Invalid addressType]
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
create:
- gives: {metadata: {generation: 1}, status: {loadBalancer: {}}}
- set: {spec: {}}
  faults: [Invalid spec]
- set: {spec.rules.0.host: 192.0.2.1}
  faults: ['Invalid spec.rules[0].host']
- set: {spec.rules.0.http.paths.0.path: a//b}
  faults: ['Invalid spec.rules[0].http.paths[0].path']
- set: {spec.rules.0.http.paths.0.pathType: null}
  faults: ['Required spec.rules[0].http.paths[0].pathType']
- set: {spec.rules.0.http.paths.0.backend.service.port.name: http}
  faults: ['Invalid spec.rules[0].http.paths[0].backend']
- set: {spec.ingressClassName: other}
  faults: [Invalid annotations.kubernetes.io/ingress.class]
---
object:
  apiVersion: networking.k8s.io/v1
  kind: IngressClass
  metadata: {name: edge}
  spec: {controller: example.com/edge, parameters: {apiGroup: example.com, kind: Settings, name: a, scope: Namespace, namespace: a}}
create:
- gives: {metadata: {generation: 1}}
- set: {spec.parameters.scope: Cluster}
  faults: [Forbidden spec.parameters.namespace]
update:
- set: {spec.controller: example.com/other}
  faults: [Invalid spec.controller]
---
object:
  apiVersion: networking.k8s.io/v1
  kind: NetworkPolicy
  metadata: {name: web}
  spec:
    podSelector: {matchLabels: {app: web}}
    ingress: [{ports: [{port: 80, endPort: 90}], from: [{namespaceSelector: {matchLabels: {a: b}}}]}]
    egress: [{to: [{ipBlock: {cidr: 192.0.2.0/24, except: [192.0.2.0/25]}}]}]
create:
- gives: {metadata: {generation: 1}, spec: {ingress: [{ports: [{protocol: TCP}]}], policyTypes: [Ingress, Egress]}}
- set: {spec.egress.0.to.0.ipBlock.except: [192.0.2.0/24]}
  faults: ['Invalid spec.egress[0].to[0].ipBlock.except[0]']
- set: {spec.ingress.0.ports.0.endPort: 70}
  faults: ['Invalid spec.ingress[0].ports[0].endPort']
- set: {spec.egress.0.to.0.podSelector: {}}
  faults: ['Forbidden spec.egress[0].to[0]']
