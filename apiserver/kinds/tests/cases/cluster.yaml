object:
  apiVersion: v1
  kind: Namespace
  metadata: {name: team}
  spec: {finalizers: [example.com/hold]}
create:
- gives: {spec: {finalizers: [example.com/hold, kubernetes]}, status: {phase: Active}}
- set: {metadata.name: a.b}
  faults: [Invalid metadata.name]
- set: {spec.finalizers: [plain]}
  faults: [Invalid spec.finalizers]
status:
- set: {status.phase: Terminating}
  faults: [Invalid status.Phase]
---
object:
  apiVersion: v1
  kind: Node
  metadata: {name: worker, labels: {node-role.kubernetes.io/worker: ""}}
  spec: {podCIDR: 10.9.0.0/24, providerID: a, unschedulable: true, taints: [{key: a, value: b, effect: NoExecute}]}
  status: {capacity: {cpu: "2", pods: "0"}, addresses: [{type: InternalIP, address: 127.0.0.1}]}
create:
- gives: {spec: {podCIDRs: [10.9.0.0/24]}}
- set: {spec.taints.1: {key: a, effect: NoExecute}}
  faults: ['Duplicate metadata.taints[1]']
- set: {spec.podCIDR: 10.9.0.0}
  faults: ['Invalid spec.podCIDRs[0]']
update:
- set: {spec.podCIDR: 10.8.0.0/24}
  faults: [Forbidden spec.podCIDRs]
- set: {spec.providerID: b}
  faults: [Forbidden spec.providerID]
---
object:
  apiVersion: v1
  kind: ConfigMap
  metadata: {name: settings}
  immutable: true
  data: {a: b}
  binaryData: {c: ZA==}
create:
- set: {}
- set: {data.c: d}
  faults: ['Invalid data[c]']
- set: {data: {a/b: c}}
  faults: ['Invalid data[a/b]']
update:
- set: {data.a: c}
  faults: [Forbidden data]
- set: {immutable: false}
  faults: [Forbidden immutable]
- set: {metadata.labels: {a: b}}
  gives: {metadata: {labels: {a: b}}}
---
object:
  apiVersion: v1
  kind: Secret
  metadata: {name: login}
  type: kubernetes.io/dockerconfigjson
  data: {.dockerconfigjson: e30=}
  stringData: {a: b}
create:
- gives: {data: {a: Yg==}, stringData: null}
- set: {data: {.dockerconfigjson: aHVudGVyMg==}}
  faults: ['Invalid data[.dockerconfigjson]']
- set: {type: kubernetes.io/tls}
  faults: ['Required data[tls.crt]', 'Required data[tls.key]']
- set: {type: kubernetes.io/basic-auth}
  faults: ['Required data[password]', 'Required data[username]']
- set: {type: kubernetes.io/ssh-auth}
  faults: ['Required data[ssh-privatekey]']
- set: {type: kubernetes.io/service-account-token}
  faults: ['Required metadata.annotations[kubernetes.io/service-account.name]']
update:
- set: {type: Opaque}
  faults: [Invalid type]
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
create:
- gives: {reportingComponent: '', reportingInstance: ''}
- set: {involvedObject.namespace: other}
  faults: [Invalid involvedObject.namespace]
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
create:
- gives: {deprecatedSource: {}}
- set: {eventTime: null}
  faults: [Required eventTime]
- set: {type: Odd, series.count: 1}
  faults: [Invalid series.count, Invalid type]
- set: {deprecatedCount: 1}
  faults: [Invalid count]
update:
- set: {note: other}
  faults: [Invalid message]
- set: {series.count: 3}
  gives: {series: {count: 3}}
---
object:
  apiVersion: v1
  kind: LimitRange
  metadata: {name: bounds}
  spec:
    limits:
    - {type: Container, min: {cpu: 10m}, max: {cpu: "2"}, defaultRequest: {cpu: "1"}, maxLimitRequestRatio: {cpu: "4"}}
    - {type: PersistentVolumeClaim, max: {storage: 1Gi}}
create:
- gives: {spec: {limits: [{default: {cpu: '2'}}]}}
- set: {spec.limits.0.min.cpu: '3'}
  faults:
  - Invalid spec.limits[0].defaultRequest[cpu]
  - Invalid spec.limits[0].default[cpu]
  - Invalid spec.limits[0].maxLimitRequestRatio[cpu]
  - Invalid spec.limits[0].min[cpu]
- set: {spec.limits.0.type: Pod}
  faults: ['Forbidden spec.limits[0].defaultRequest']
---
object:
  apiVersion: v1
  kind: ResourceQuota
  metadata: {name: quota}
  spec:
    hard: {pods: "5", limits.cpu: "2"}
    scopes: [Terminating]
    scopeSelector: {matchExpressions: [{scopeName: PriorityClass, operator: In, values: [high]}]}
create:
- set: {}
- set: {spec.hard.pods: 500m}
  faults: ['Invalid spec.hard[pods]']
- set: {spec.scopes: [Terminating, NotTerminating]}
  faults: [Invalid spec.scopes]
- set: {spec.hard.secrets: '1'}
  faults: [Invalid spec.scopeSelector.matchExpressions, Invalid spec.scopes]
update:
- set: {spec.scopes: null}
  faults: [Invalid spec.scopes]
---
object:
  apiVersion: coordination.k8s.io/v1
  kind: Lease
  metadata: {name: leader}
  spec: {holderIdentity: a, leaseDurationSeconds: 15, leaseTransitions: 1}
create:
- set: {}
- set: {spec.leaseDurationSeconds: 0}
  faults: [Invalid spec.leaseDurationSeconds]
---
object:
  apiVersion: scheduling.k8s.io/v1
  kind: PriorityClass
  metadata: {name: urgent}
  value: 1000
  preemptionPolicy: Never
create:
- gives: {metadata: {generation: 1}}
- set: {value: 1000000001}
  faults: [Forbidden value]
- set: {metadata.name: system-mine}
  faults: [Forbidden metadata.name]
update:
- set: {value: 5}
  faults: [Forbidden value]
---
object:
  apiVersion: node.k8s.io/v1
  kind: RuntimeClass
  metadata: {name: sandboxed}
  handler: runsc
  overhead: {podFixed: {cpu: 10m}}
  scheduling: {nodeSelector: {a: b}, tolerations: [{key: a, operator: Exists}]}
create:
- set: {}
update:
- set: {handler: other}
  faults: [Invalid handler]
---
object:
  apiVersion: apiregistration.k8s.io/v1
  kind: APIService
  metadata: {name: v1.things.example.com}
  spec: {group: things.example.com, version: v1, groupPriorityMinimum: 100, versionPriority: 100, service: {namespace: a, name: things}}
create:
- gives: {spec: {service: {port: 443}}}
- set: {spec.version: v2}
  faults: [Invalid metadata.name]
---
object:
  apiVersion: flowcontrol.apiserver.k8s.io/v1
  kind: FlowSchema
  metadata: {name: batch}
  spec: {priorityLevelConfiguration: {name: batch}, distinguisherMethod: {type: ByUser}}
create:
- gives: {metadata: {generation: 1}, spec: {matchingPrecedence: 1000}}
- set: {spec.matchingPrecedence: 10001}
  faults: [Invalid spec.matchingPrecedence]
---
object:
  apiVersion: flowcontrol.apiserver.k8s.io/v1
  kind: PriorityLevelConfiguration
  metadata: {name: batch}
  spec: {type: Limited, limited: {limitResponse: {type: Queue, queuing: {}}}}
create:
- gives:
    metadata: {generation: 1}
    spec:
      limited:
        nominalConcurrencyShares: 30
        limitResponse: {queuing: {queues: 64, handSize: 8, queueLengthLimit: 50}}
        lendablePercent: 0
- set: {spec.limited: null}
  faults: [Required spec.limited]
---
object:
  apiVersion: resource.k8s.io/v1
  kind: DeviceClass
  metadata: {name: gpu}
  spec: {selectors: [{cel: {expression: "true"}}]}
create:
- gives: {metadata: {generation: 1}}
- set: {spec.selectors.0: {}}
  faults: ['Required spec.selectors[0].cel']
---
object:
  apiVersion: resource.k8s.io/v1
  kind: ResourceClaim
  metadata: {name: gpu}
  spec: {devices: {requests: [{name: one, exactly: {deviceClassName: gpu}}]}}
create:
- gives: {spec: {devices: {requests: [{exactly: {allocationMode: ExactCount, count: 1}}]}}}
- set: {spec.devices.requests.0.exactly: null}
  faults: ['Required spec.devices.requests[0]']
---
object:
  apiVersion: resource.k8s.io/v1
  kind: ResourceClaimTemplate
  metadata: {name: gpu}
  spec: {spec: {devices: {requests: [{name: any, firstAvailable: [{name: big, deviceClassName: gpu}]}]}}}
create:
- gives: {spec: {spec: {devices: {requests: [{firstAvailable: [{allocationMode: ExactCount, count: 1}]}]}}}}
- set: {spec.spec.devices.requests.0.name: Bad}
  faults: ['Invalid spec.spec.devices.requests[0].name']
