object:
  apiVersion: v1
  kind: PersistentVolumeClaim
  metadata: {name: data}
  spec:
    accessModes: [ReadWriteOnce]
    storageClassName: fast
    selector: {matchLabels: {a: b}}
    resources: {requests: {storage: 1Gi}}
    dataSource: {kind: PersistentVolumeClaim, name: other}
create:
- gives:
    spec: {volumeMode: Filesystem, dataSourceRef: {kind: PersistentVolumeClaim, name: other}}
    status: {phase: Pending}
- set: {spec.resources: null}
  faults: ['Required spec.resources[storage]']
- set: {spec.accessModes: [ReadWriteOnce, ReadWriteOncePod]}
  faults: [Forbidden spec.accessModes]
- set: {spec.dataSourceRef: {apiGroup: example.com, kind: A, name: a}}
  faults: [Invalid spec]
update:
- set: {spec.resources.requests.storage: 2Gi}
  faults: [Forbidden spec]
- set: {spec.volumeName: a}
  gives: {spec: {volumeName: a}}
- set: {spec.storageClassName: other}
  faults: [Forbidden spec]
---
object:
  apiVersion: v1
  kind: PersistentVolume
  metadata: {name: folder}
  spec:
    accessModes: [ReadWriteOnce]
    capacity: {storage: 1Gi}
    storageClassName: manual
    local: {path: /data}
    nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: a, operator: In, values: [b]}]}]}}
create:
- gives: {spec: {persistentVolumeReclaimPolicy: Retain, volumeMode: Filesystem}, status: {phase: Pending}}
- set: {spec.nodeAffinity: null}
  faults: [Required spec.nodeAffinity]
- set: {spec.hostPath: {path: /a}}
  faults: [Forbidden spec.local]
- set: {spec.local: null}
  faults: [Required spec]
update:
- set: {spec.local.path: /other}
  faults: [Forbidden spec.persistentvolumesource]
- set: {spec.capacity.storage: 2Gi}
  gives: {spec: {capacity: {storage: 2Gi}}}
---
object:
  apiVersion: v1
  kind: PersistentVolume
  metadata: {name: disk}
  spec:
    accessModes: [ReadWriteOncePod]
    capacity: {storage: 1Gi}
    storageClassName: manual
    volumeAttributesClassName: gold
    csi: {driver: disk.example.com, volumeHandle: a, nodePublishSecretRef: {name: s, namespace: a}}
create:
- gives: {spec: {persistentVolumeReclaimPolicy: Retain, volumeMode: Filesystem}, status: {phase: Pending}}
- set: {spec.csi.volumeHandle: null}
  faults: [Required spec.csi.volumeHandle]
---
object:
  apiVersion: storage.k8s.io/v1
  kind: StorageClass
  metadata: {name: slow}
  provisioner: disk.example.com
  parameters: {a: b}
  reclaimPolicy: Retain
  allowedTopologies: [{matchLabelExpressions: [{key: zone, values: [a]}]}]
create:
- gives: {volumeBindingMode: Immediate}
- set: {provisioner: null, reclaimPolicy: Recycle}
  faults: [NotSupported reclaimPolicy, Required provisioner]
update:
- set: {parameters.a: c}
  faults: [Forbidden parameters]
- set: {volumeBindingMode: WaitForFirstConsumer}
  faults: [Invalid volumeBindingMode]
---
object:
  apiVersion: storage.k8s.io/v1
  kind: VolumeAttributesClass
  metadata: {name: gold}
  driverName: disk.example.com
  parameters: {a: b}
create:
- set: {}
- set: {parameters: null}
  faults: [Required parameters]
---
object:
  apiVersion: storage.k8s.io/v1
  kind: CSIDriver
  metadata: {name: disk.example.com}
  spec: {attachRequired: false, fsGroupPolicy: File, volumeLifecycleModes: [Ephemeral], tokenRequests: [{audience: a, expirationSeconds: 600}]}
create:
- gives: {spec: {podInfoOnMount: false, storageCapacity: false, requiresRepublish: false, seLinuxMount: false}}
- set: {spec.fsGroupPolicy: Odd}
  faults: [NotSupported spec.fsGroupPolicy]
---
object:
  apiVersion: storage.k8s.io/v1
  kind: CSINode
  metadata: {name: worker}
  spec: {drivers: [{name: disk.example.com, nodeID: a}]}
create:
- set: {}
- set: {spec.drivers.0.nodeID: null}
  faults: ['Required spec.drivers[0].nodeID']
---
object:
  apiVersion: storage.k8s.io/v1
  kind: CSIStorageCapacity
  metadata: {name: zone-a}
  storageClassName: slow
  capacity: 1Gi
create:
- set: {}
- set: {capacity: '-1'}
  faults: [Invalid capacity]
---
object:
  apiVersion: storage.k8s.io/v1
  kind: VolumeAttachment
  metadata: {name: disk-on-worker}
  spec: {attacher: disk.example.com, nodeName: worker, source: {persistentVolumeName: disk}}
create:
- gives: {status: {attached: false}}
- set: {spec.source: null}
  faults: [Required spec.source]
