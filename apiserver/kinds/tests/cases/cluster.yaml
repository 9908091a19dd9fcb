object:
  apiVersion: v1
  kind: Namespace
  metadata: {name: team}
  spec: {finalizers: [example.com/hold]}
---
object:
  apiVersion: v1
  kind: Node
  metadata: {name: worker, labels: {node-role.kubernetes.io/worker: ""}}
  spec: {podCIDR: 10.9.0.0/24, providerID: a, unschedulable: true, taints: [{key: a, value: b, effect: NoExecute}]}
  status: {capacity: {cpu: "2", pods: "0"}, addresses: [{type: InternalIP, address: 127.0.0.1}]}
---
object:
  apiVersion: v1
  kind: ConfigMap
  metadata: {name: settings}
  immutable: true
  data: {a: b}
  binaryData: {c: ZA==}
---
object:
  apiVersion: v1
  kind: Secret
  metadata: {name: login}
  type: kubernetes.io/dockerconfigjson
  data: {.dockerconfigjson: e30=}
  stringData: {a: b}
---
object:
  apiVersion: v1
  kind: Event
  metadata: {name: web.1}
  involvedObject: {kind: Pod, name: web, namespace: default}
  reason: Started
  message: Started it
  type: Normal
  count: 2
  source: {component: agent, host: a}
---
object:
  apiVersion: events.k8s.io/v1
  kind: Event
  metadata: {name: web.2}
  regarding: {kind: Pod, name: web, namespace: default}
  eventTime: "2025-01-01T00:00:00.000000Z"
  series: {count: 2, lastObservedTime: "2025-01-01T00:00:00.000000Z"}
  reportingController: example.com/agent
  reportingInstance: a
  action: Start
  reason: Started
  note: Started it
  type: Normal
---
object:
  apiVersion: v1
  kind: LimitRange
  metadata: {name: bounds}
  spec:
    limits:
    - {type: Container, min: {cpu: 10m}, max: {cpu: "2"}, defaultRequest: {cpu: "1"}, maxLimitRequestRatio: {cpu: "4"}}
    - {type: PersistentVolumeClaim, max: {storage: 1Gi}}
---
object:
  apiVersion: v1
  kind: ResourceQuota
  metadata: {name: quota}
  spec:
    hard: {pods: "5", limits.cpu: "2"}
    scopes: [Terminating]
    scopeSelector: {matchExpressions: [{scopeName: PriorityClass, operator: In, values: [high]}]}
---
object:
  apiVersion: coordination.k8s.io/v1
  kind: Lease
  metadata: {name: leader}
  spec: {holderIdentity: a, leaseDurationSeconds: 15, leaseTransitions: 1}
---
object:
  apiVersion: scheduling.k8s.io/v1
  kind: PriorityClass
  metadata: {name: urgent}
  value: 1000
  preemptionPolicy: Never
---
object:
  apiVersion: node.k8s.io/v1
  kind: RuntimeClass
  metadata: {name: sandboxed}
  handler: runsc
  overhead: {podFixed: {cpu: 10m}}
  scheduling: {nodeSelector: {a: b}, tolerations: [{key: a, operator: Exists}]}
---
object:
  apiVersion: apiregistration.k8s.io/v1
  kind: APIService
  metadata: {name: v1.things.example.com}
  spec: {group: things.example.com, version: v1, groupPriorityMinimum: 100, versionPriority: 100, service: {namespace: a, name: things}}
---
object:
  apiVersion: flowcontrol.apiserver.k8s.io/v1
  kind: FlowSchema
  metadata: {name: batch}
  spec: {priorityLevelConfiguration: {name: batch}, distinguisherMethod: {type: ByUser}}
---
object:
  apiVersion: flowcontrol.apiserver.k8s.io/v1
  kind: PriorityLevelConfiguration
  metadata: {name: batch}
  spec: {type: Limited, limited: {limitResponse: {type: Queue, queuing: {}}}}
---
object:
  apiVersion: resource.k8s.io/v1
  kind: DeviceClass
  metadata: {name: gpu}
  spec: {selectors: [{cel: {expression: "true"}}]}
---
object:
  apiVersion: resource.k8s.io/v1
  kind: ResourceClaim
  metadata: {name: gpu}
  spec: {devices: {requests: [{name: one, exactly: {deviceClassName: gpu}}]}}
---
object:
  apiVersion: resource.k8s.io/v1
  kind: ResourceClaimTemplate
  metadata: {name: gpu}
  spec: {spec: {devices: {requests: [{name: any, firstAvailable: [{name: big, deviceClassName: gpu}]}]}}}
