object:
  apiVersion: v1
  kind: Pod
  metadata: {name: small, labels: {app: web}, annotations: {note: x}, finalizers: [example.com/hold]}
  spec:
    containers:
    - {name: web, image: web}
create:
- gives:
    metadata: {generation: 1}
    spec:
      containers:
      - {terminationMessagePath: /dev/termination-log, terminationMessagePolicy: File, imagePullPolicy: Always}
      restartPolicy: Always
      terminationGracePeriodSeconds: 30
      dnsPolicy: ClusterFirst
      securityContext: {}
      schedulerName: default-scheduler
      enableServiceLinks: true
    status: {phase: Pending, qosClass: BestEffort}
- set:
    metadata.name: Web
    metadata.labels.app: a b
    spec.containers.0.name: Not_A_Label
    spec.containers.0.image: ''
  faults:
  - Invalid metadata.labels
  - Invalid metadata.name
  - Invalid spec.containers[0].name
  - Required spec.containers[0].image
- set:
    metadata.ownerReferences:
    - {apiVersion: v1, kind: A, name: a, uid: '1', controller: true}
    - {apiVersion: v1, kind: A, name: b, uid: '2', controller: true}
  faults: [Invalid metadata.ownerReferences]
- set: {metadata.ownerReferences: [{kind: A}]}
  faults:
  - Invalid metadata.ownerReferences.apiVersion
  - Invalid metadata.ownerReferences.name
  - Invalid metadata.ownerReferences.uid
- set: {metadata.finalizers: [orphan, foregroundDeletion]}
  faults: [Invalid metadata.finalizers]
- set: {spec.containers: null}
  faults: [Required spec.containers]
- set: {spec.containers.1: {name: web, image: b}}
  faults: ['Duplicate spec.containers[1].name']
- set: {spec.initContainers: [{name: web, image: b, readinessProbe: {tcpSocket: {port: 1}}}]}
  faults: ['Duplicate spec.initContainers[0].name', 'Forbidden spec.initContainers[0].readinessProbe']
- set: {spec.containers.0.image: ' web'}
  faults: ['Invalid spec.containers[0].image']
- set: {spec.containers.0.restartPolicy: Always}
- set: {spec.ephemeralContainers: [{name: debug, image: a}]}
  faults: [Forbidden spec.ephemeralContainers]
- set: {spec.volumes: [{name: a, emptyDir: {}, secret: {secretName: s}}]}
  faults: ['Forbidden spec.volumes[0].secret']
- set: {spec.containers.0.volumeMounts: [{name: absent, mountPath: /a}]}
  faults: ['NotFound spec.containers[0].volumeMounts[0].name']
- set: {spec.containers.0.env: [{name: A, value: a, valueFrom: {fieldRef: {fieldPath: status.phase}}}]}
  faults:
  - Invalid spec.containers[0].env[0].valueFrom
  - NotSupported spec.containers[0].env[0].valueFrom.fieldRef.fieldPath
- set: {spec.containers.0.envFrom: [{configMapRef: {name: a}, secretRef: {name: a}}]}
  faults: ['Invalid spec.containers[0].envFrom']
- set: {spec.containers.0.livenessProbe: {exec: {command: [a]}, tcpSocket: {port: 0}, successThreshold: 2}}
  faults:
  - Forbidden spec.containers[0].livenessProbe.tcpSocket
  - Invalid spec.containers[0].livenessProbe.successThreshold
- set: {spec.containers.0.readinessProbe: {httpGet: {port: '80'}}}
  faults: ['Invalid spec.containers[0].readinessProbe.httpGet.port']
- set: {spec.containers.0.resources: {requests: {cpu: '2'}, limits: {cpu: '1'}}}
  faults: ['Invalid spec.containers[0].resources.requests']
- set: {spec.containers.0.resources: {requests: {example.com/gpu: '1'}}}
  faults: ['Required spec.containers[0].resources.limits']
- set: {spec.containers.0.resources: {limits: {hugepages-2Mi: 3Mi}}}
  faults:
  - Forbidden spec.containers[0].resources
  - Invalid spec.containers[0].resources.limits[hugepages-2Mi]
  - Invalid spec.containers[0].resources.requests[hugepages-2Mi]
- set: {spec.containers.0.resources: {limits: {cpu: 1500u, memory: 1Gi}}}
  gives:
    spec: {containers: [{resources: {limits: {cpu: 2m, memory: 1Gi}, requests: {cpu: 2m, memory: 1Gi}}}]}
    status: {qosClass: Guaranteed}
- set: {spec.hostPID: true, spec.shareProcessNamespace: true}
  faults: [Invalid spec.securityContext.shareProcessNamespace]
- set: {spec.hostUsers: false, spec.hostPID: true, spec.hostIPC: true, spec.hostNetwork: true}
  faults: [Forbidden spec.HostIPC, Forbidden spec.HostPID, Forbidden spec.hostNetwork]
- set:
    spec.os: {name: windows}
    spec.hostPID: true
    spec.securityContext: {runAsUser: 1}
    spec.containers.0.securityContext: {capabilities: {}}
  faults:
  - Forbidden spec.containers[0].securityContext.capabilities
  - Forbidden spec.hostPID
  - Forbidden spec.securityContext.runAsUser
- set: {spec.securityContext: {seLinuxChangePolicy: MountOption}}
  faults: [NotSupported spec.securityContext.seLinuxChangePolicy]
- set: {spec.dnsPolicy: None}
  faults: [Required spec.dnsConfig]
- set: {spec.nodeName: a, spec.schedulingGates: [{name: a}]}
  faults: [Forbidden spec.nodeName]
- set: {spec.tolerations: [{operator: Exists, value: a, tolerationSeconds: 1}]}
  faults: ['Invalid spec.tolerations[0].effect', 'Invalid spec.tolerations[0].operator']
- set: {spec.terminationGracePeriodSeconds: -5}
  gives: {spec: {terminationGracePeriodSeconds: 1}}
- set: {spec.hostnameOverride: a, spec.containers.0.lifecycle: {stopSignal: SIGHUP}}
- set: {spec.volumes: [{name: a, image: {reference: a}}], spec.containers.0.volumeMounts: [{name: a, mountPath: /a}]}
- set: {spec.containers.0.env: [{name: A, valueFrom: {fileKeyRef: {volumeName: a, path: a, key: a}}}]}
  faults: ['Invalid spec.containers[0].env[0].valueFrom']
- set: {spec.containers.0.image: 'localhost:5000/web'}
  gives: {spec: {containers: [{image: 'localhost:5000/web'}]}}
- set: {spec.containers.0.image: Web}
  gives: {spec: {containers: [{image: Web, imagePullPolicy: IfNotPresent}]}}
- set: {spec.containers.0.image: 'web@sha256:0000000000000000000000000000000000000000000000000000000000000000'}
  gives:
    spec:
      containers:
      - image: web@sha256:0000000000000000000000000000000000000000000000000000000000000000
        imagePullPolicy: IfNotPresent
- set: {status: {phase: Running}}
update:
- set: {spec.containers.0.image: 'web:2', spec.activeDeadlineSeconds: 5}
  gives: {metadata: {generation: 2}, spec: {containers: [{image: 'web:2'}], activeDeadlineSeconds: 5}}
- set: {spec.restartPolicy: Never}
  faults: [Forbidden spec]
- set: {spec.containers.0.args: [a]}
  faults: [Forbidden spec]
- set: {spec.containers.1: {name: b, image: b}}
  faults: [Forbidden spec.containers]
- set: {spec.nodeSelector: {a: b}}
  faults: [Forbidden spec]
- set: {spec.schedulingGates: [{name: a}]}
  faults: ['Forbidden spec.schedulingGates[0].name']
- set: {metadata.deletionTimestamp: '2025-01-01T00:00:00Z'}
  faults: [Invalid metadata.deletionTimestamp]
status:
- set: {status.podIP: 10.0.0.1, status.phase: Running, spec.restartPolicy: Never}
  gives: {status: {phase: Running, podIP: 10.0.0.1, podIPs: [{ip: 10.0.0.1}]}}
- set: {status.podIPs: [{ip: 10.0.0.1}, {ip: 10.0.0.2}]}
  faults: [Invalid status.podIPs]
- set: {status.hostIP: 10.0.0.1}
  gives: {status: {hostIP: 10.0.0.1}}
- set: {status.podIP: nowhere}
  faults: ['Invalid status.podIPs[0]']
- set: {status.qosClass: Guaranteed}
  faults: [Invalid status.qosClass]
ephemeralcontainers:
- set: {spec.ephemeralContainers: [{name: debug, image: a, targetContainerName: web}], spec.restartPolicy: Never}
  gives:
    metadata: {generation: 2}
    spec:
      ephemeralContainers:
      - name: debug
        image: a
        terminationMessagePath: /dev/termination-log
        terminationMessagePolicy: File
        imagePullPolicy: Always
        targetContainerName: web
- set: {spec.ephemeralContainers: [{name: web, image: a, targetContainerName: absent, ports: [{containerPort: 1}]}]}
  faults:
  - Duplicate spec.ephemeralContainers[0].name
  - Forbidden spec.ephemeralContainers[0].ports
  - NotFound spec.ephemeralContainers[0].targetContainerName
resize:
- set: {spec.containers.0.resources: {requests: {cpu: '1'}}}
  faults: [Invalid spec]
---
object:
  apiVersion: v1
  kind: Pod
  metadata:
    name: containers
    annotations: {controller.kubernetes.io/pod-deletion-cost: "5", container.apparmor.security.beta.kubernetes.io/web: runtime/default}
  spec:
    activeDeadlineSeconds: 100
    volumes: [{name: data}, {name: disk, persistentVolumeClaim: {claimName: disk}}]
    resourceClaims: [{name: gpu, resourceClaimName: gpu}]
    initContainers:
    - {name: setup, image: "setup:1", resources: {limits: {cpu: "2"}}}
    - {name: proxy, image: "proxy:1", restartPolicy: Always, startupProbe: {tcpSocket: {port: 15000}}}
    containers:
    - name: web
      image: "web:1"
      imagePullPolicy: Never
      terminationMessagePolicy: File
      ports: [{name: http, containerPort: 80, hostPort: 8080, protocol: TCP}]
      env:
      - {name: A, value: a}
      - {name: B, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: "metadata.labels['app']"}}}
      - {name: C, valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: 1Mi}}}
      - {name: D, valueFrom: {secretKeyRef: {name: s, key: k}}}
      envFrom: [{prefix: X_, configMapRef: {name: settings}}]
      resources:
        requests: {cpu: 100m}
        limits: {cpu: "1", memory: 64Mi, example.com/gpu: "1", hugepages-2Mi: 4Mi}
        claims: [{name: gpu}]
      resizePolicy: [{resourceName: cpu, restartPolicy: NotRequired}]
      volumeMounts: [{name: data, mountPath: /data, subPath: a, readOnly: true, recursiveReadOnly: Enabled, mountPropagation: None}]
      volumeDevices: [{name: disk, devicePath: /dev/disk}]
      livenessProbe: {httpGet: {port: http, scheme: HTTP, httpHeaders: [{name: X-A, value: a}]}, successThreshold: 1, terminationGracePeriodSeconds: 5}
      readinessProbe: {grpc: {port: 90}, periodSeconds: 5}
      lifecycle: {postStart: {exec: {command: [a]}}, preStop: {sleep: {seconds: 5}}}
      securityContext: {runAsUser: 1, allowPrivilegeEscalation: false, procMount: Default, capabilities: {add: [NET_ADMIN]}}
create:
- gives:
    metadata: {generation: 1}
    spec:
      volumes: [{emptyDir: {}}]
      initContainers:
      - resources: {requests: {cpu: '2'}}
        terminationMessagePath: /dev/termination-log
        terminationMessagePolicy: File
        imagePullPolicy: IfNotPresent
      - startupProbe: {timeoutSeconds: 1, periodSeconds: 10, successThreshold: 1, failureThreshold: 3}
        terminationMessagePath: /dev/termination-log
        terminationMessagePolicy: File
        imagePullPolicy: IfNotPresent
      containers:
      - resources: {requests: {example.com/gpu: '1', hugepages-2Mi: 4Mi, memory: 64Mi}}
        livenessProbe: {httpGet: {path: /}, timeoutSeconds: 1, periodSeconds: 10, failureThreshold: 3}
        readinessProbe: {grpc: {service: ''}, timeoutSeconds: 1, successThreshold: 1, failureThreshold: 3}
        terminationMessagePath: /dev/termination-log
        securityContext: {appArmorProfile: {type: RuntimeDefault}}
      restartPolicy: Always
      terminationGracePeriodSeconds: 30
      dnsPolicy: ClusterFirst
      securityContext: {}
      schedulerName: default-scheduler
      enableServiceLinks: true
    status: {phase: Pending, qosClass: Burstable}
- set: {spec.containers.0.ports.1: {name: http, containerPort: 70000, hostPort: 8080}}
  faults:
  - Duplicate spec.containers[0].ports[1].hostPort
  - Duplicate spec.containers[0].ports[1].name
  - Invalid spec.containers[0].ports[1].containerPort
- set: {spec.containers.0.volumeMounts.0.subPath: ../a, spec.containers.0.volumeMounts.0.readOnly: false}
  faults:
  - Forbidden spec.containers[0].volumeMounts.recursiveReadOnly
  - Invalid spec.containers[0].volumeMounts.subPath
- set: {spec.containers.0.lifecycle.preStop.sleep.seconds: 31}
  faults: ['Invalid spec.containers[0].lifecycle.preStop.sleep']
- set: {spec.resourceClaims: null}
  faults: ['NotFound spec.containers[0].resources.claims[0]']
update:
- set: {spec.activeDeadlineSeconds: 99}
  gives: {metadata: {generation: 2}, spec: {activeDeadlineSeconds: 99}}
- set: {spec.activeDeadlineSeconds: 101}
  faults: [Invalid spec.activeDeadlineSeconds]
---
object:
  apiVersion: v1
  kind: Pod
  metadata: {name: placement, labels: {app: web, track: one}}
  spec:
    containers: [{name: web, image: "web:1", ports: [{containerPort: 80}], resources: {requests: {cpu: 100m}, limits: {memory: 1Mi}}}]
    resources: {limits: {cpu: "1", memory: 1Gi}}
    restartPolicy: Never
    hostNetwork: true
    hostname: web
    subdomain: all
    hostAliases: [{ip: 10.0.0.1, hostnames: [a.example]}]
    dnsPolicy: None
    dnsConfig: {nameservers: [10.0.0.2], searches: [a.example], options: [{name: ndots}]}
    os: {name: linux}
    readinessGates: [{conditionType: example.com/ready}]
    schedulingGates: [{name: example.com/quota}]
    imagePullSecrets: [{name: registry}]
    nodeSelector: {disk: ssd}
    tolerations: [{key: a, operator: Equal, value: b, effect: NoExecute, tolerationSeconds: 5}]
    securityContext:
      runAsGroup: 1
      fsGroup: 1
      fsGroupChangePolicy: Always
      seLinuxChangePolicy: Recursive
      supplementalGroups: [1]
      sysctls: [{name: kernel.shm_rmid_forced, value: "1"}]
      seccompProfile: {type: Localhost, localhostProfile: a.json}
      appArmorProfile: {type: Localhost, localhostProfile: a}
    topologySpreadConstraints:
    - {maxSkew: 1, minDomains: 2, topologyKey: zone, whenUnsatisfiable: DoNotSchedule, nodeTaintsPolicy: Honor, labelSelector: {matchLabels: {app: web}}, matchLabelKeys: [track]}
    affinity:
      nodeAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
          nodeSelectorTerms:
          - matchExpressions: [{key: cores, operator: Gt, values: ["4"]}]
            matchFields: [{key: metadata.name, operator: In, values: [a]}]
        preferredDuringSchedulingIgnoredDuringExecution:
        - {weight: 1, preference: {matchExpressions: [{key: zone, operator: In, values: [a]}]}}
      podAntiAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
        - {topologyKey: zone, namespaces: [a], labelSelector: {matchExpressions: [{key: app, operator: In, values: [web]}]}, matchLabelKeys: [track]}
        preferredDuringSchedulingIgnoredDuringExecution:
        - {weight: 1, podAffinityTerm: {topologyKey: zone, namespaceSelector: {matchLabels: {a: b}}}}
create:
- gives:
    metadata: {generation: 1}
    spec:
      containers:
      - ports: [{hostPort: 80, protocol: TCP}]
        resources: {requests: {memory: 1Mi}}
        terminationMessagePath: /dev/termination-log
        terminationMessagePolicy: File
        imagePullPolicy: IfNotPresent
      terminationGracePeriodSeconds: 30
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
          - {labelSelector: {matchExpressions: [{}, {key: track, operator: In, values: [one]}]}}
      schedulerName: default-scheduler
      enableServiceLinks: true
      topologySpreadConstraints: [{labelSelector: {matchExpressions: [{key: track, operator: In, values: [one]}]}}]
      resources: {requests: {cpu: 100m, memory: 1Mi}}
    status:
      phase: Pending
      conditions:
      - type: PodScheduled
        status: 'False'
        reason: SchedulingGated
        message: Scheduling is blocked due to non-empty scheduling gates
      qosClass: Burstable
- set: {spec.containers.0.ports.0.hostPort: 81}
  faults: ['Invalid spec.containers[0].ports[0].hostPort']
- set: {spec.resources.requests: {cpu: 50m}}
  faults: ['Invalid spec.resources.requests[cpu]']
- set:
    spec.topologySpreadConstraints.0.maxSkew: 0
    spec.topologySpreadConstraints.0.whenUnsatisfiable: ScheduleAnyway
  faults:
  - Invalid spec.topologySpreadConstraints[0].maxSkew
  - Invalid spec.topologySpreadConstraints[0].minDomains
- set: {spec.topologySpreadConstraints.0.matchLabelKeys: [app]}
  faults: ['Invalid spec.topologySpreadConstraints[0][0]']
- set: {spec.dnsConfig.nameservers: [1.1.1.1, 1.1.1.2, 1.1.1.3, bad], spec.dnsConfig.searches: [_a.b., '-']}
  faults:
  - Invalid spec.dnsConfig.nameservers
  - Invalid spec.dnsConfig.nameservers[3]
  - Invalid spec.dnsConfig.searches[1]
- set: {spec.securityContext.sysctls.0.name: net.core.somaxconn}
  faults: ['Invalid spec.securityContext.sysctls[0].name']
update:
- set: {spec.nodeSelector.rack: a, spec.schedulingGates: null}
  gives: {metadata: {generation: 2}, spec: {nodeSelector: {rack: a}, schedulingGates: null}}
- set: {spec.nodeSelector.disk: hdd}
  faults: [Invalid spec.nodeSelector]
---
object:
  apiVersion: v1
  kind: PodTemplate
  metadata: {name: volumes}
  template:
    metadata: {labels: {app: web}, annotations: {seccomp.security.alpha.kubernetes.io/pod: runtime/default}}
    spec:
      containers: [{name: web, image: "web:1", volumeMounts: [{name: host, mountPath: /host}]}]
      serviceAccountName: web
      priorityClassName: high
      runtimeClassName: safe
      preemptionPolicy: Never
      nodeName: a
      hostUsers: false
      overhead: {cpu: 10m}
      volumes:
      - {name: host, hostPath: {path: /var, type: Directory}}
      - {name: scratch, emptyDir: {sizeLimit: 1Gi}}
      - {name: secret, secret: {secretName: s, defaultMode: 256, items: [{key: k, path: p, mode: 256}]}}
      - {name: config, configMap: {name: c}}
      - name: own
        downwardAPI:
          items:
          - {path: a, fieldRef: {fieldPath: metadata.labels}}
          - {path: b, resourceFieldRef: {containerName: web, resource: limits.cpu}}
      - name: mixed
        projected:
          sources:
          - serviceAccountToken: {path: token, expirationSeconds: 600}
          - configMap: {name: c, items: [{key: k, path: a}]}
          - downwardAPI: {items: [{path: b, fieldRef: {fieldPath: metadata.name}}]}
      - {name: nfs, nfs: {server: a, path: /a}}
      - {name: csi, csi: {driver: disk.example.com, nodePublishSecretRef: {name: s}}}
      - {name: iscsi, iscsi: {targetPortal: a, iqn: "iqn.2001-04.com.example:disk", lun: 1}}
      - name: claim
        ephemeral:
          volumeClaimTemplate:
            metadata: {labels: {a: b}}
            spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
create:
- gives:
    metadata: {generation: 1}
    template:
      spec:
        volumes:
        - {}
        - {}
        - {}
        - {configMap: {defaultMode: 420}}
        - downwardAPI: {items: [{fieldRef: {apiVersion: v1}}, {resourceFieldRef: {divisor: '0'}}], defaultMode: 420}
        - {projected: {sources: [{}, {}, {downwardAPI: {items: [{fieldRef: {apiVersion: v1}}]}}], defaultMode: 420}}
        - {}
        - {}
        - {iscsi: {iscsiInterface: default}}
        - {ephemeral: {volumeClaimTemplate: {spec: {volumeMode: Filesystem}}}}
        containers:
        - terminationMessagePath: /dev/termination-log
          terminationMessagePolicy: File
          imagePullPolicy: IfNotPresent
        restartPolicy: Always
        terminationGracePeriodSeconds: 30
        dnsPolicy: ClusterFirst
        serviceAccount: web
        securityContext: {}
        schedulerName: default-scheduler
- set: {template.metadata.labels.app: a b}
  faults: [Invalid template.labels]
- set: {template.spec.volumes.2.secret.items.0.path: ..data, template.spec.volumes.2.secret.defaultMode: 644}
  faults:
  - Invalid template.spec.volumes[2].secret.defaultMode
  - Invalid template.spec.volumes[2].secret.items[0].path
- set: {template.spec.volumes.5.projected.sources.1.configMap.items.0.path: b}
  faults: ['Invalid template.spec.volumes[5].projected']
- set: {template.spec.volumes.0.hostPath.path: /a/../b}
  faults:
  - Invalid template.spec.volumes[0].hostPath.path
  - NotFound template.spec.containers[0].volumeMounts[0].name
