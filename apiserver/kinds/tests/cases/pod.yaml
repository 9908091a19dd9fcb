object:
  apiVersion: v1
  kind: Pod
  metadata: {name: small, labels: {app: web}, annotations: {note: x}, finalizers: [example.com/hold]}
  spec:
    containers:
    - {name: web, image: web}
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
