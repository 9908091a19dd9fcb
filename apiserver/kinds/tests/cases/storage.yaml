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
---
object:
  apiVersion: storage.k8s.io/v1
  kind: StorageClass
  metadata: {name: slow}
  provisioner: disk.example.com
  parameters: {a: b}
  reclaimPolicy: Retain
  allowedTopologies: [{matchLabelExpressions: [{key: zone, values: [a]}]}]
---
object:
  apiVersion: storage.k8s.io/v1
  kind: VolumeAttributesClass
  metadata: {name: gold}
  driverName: disk.example.com
  parameters: {a: b}
---
object:
  apiVersion: storage.k8s.io/v1
  kind: CSIDriver
  metadata: {name: disk.example.com}
  spec: {attachRequired: false, fsGroupPolicy: File, volumeLifecycleModes: [Ephemeral], tokenRequests: [{audience: a, expirationSeconds: 600}]}
---
object:
  apiVersion: storage.k8s.io/v1
  kind: CSINode
  metadata: {name: worker}
  spec: {drivers: [{name: disk.example.com, nodeID: a}]}
---
object:
  apiVersion: storage.k8s.io/v1
  kind: CSIStorageCapacity
  metadata: {name: zone-a}
  storageClassName: slow
  capacity: 1Gi
---
object:
  apiVersion: storage.k8s.io/v1
  kind: VolumeAttachment
  metadata: {name: disk-on-worker}
  spec: {attacher: disk.example.com, nodeName: worker, source: {persistentVolumeName: disk}}
