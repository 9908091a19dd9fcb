object:
  apiVersion: apps/v1
  kind: Deployment
  metadata: {name: web}
  spec:
    replicas: 2
    minReadySeconds: 1
    revisionHistoryLimit: 2
    progressDeadlineSeconds: 60
    strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 0, maxUnavailable: 10%}}
    selector: {matchLabels: {app: web}, matchExpressions: [{key: app, operator: Exists}]}
    template: {metadata: {labels: {app: web}}, spec: {containers: [{name: web, image: "web:1"}]}}
create:
- gives:
    metadata: {generation: 1}
    spec:
      template:
        spec:
          containers:
          - terminationMessagePath: /dev/termination-log
            terminationMessagePolicy: File
            imagePullPolicy: IfNotPresent
          restartPolicy: Always
          terminationGracePeriodSeconds: 30
          dnsPolicy: ClusterFirst
          securityContext: {}
          schedulerName: default-scheduler
- set:
    spec.replicas: -1
    spec.template.metadata.labels.app: other
    spec.template.spec.containers.0.name: Not_A_Label
  faults:
  - Invalid spec.replicas
  - Invalid spec.template.metadata.labels
  - Invalid spec.template.spec.containers[0].name
- set: {spec.selector: null}
  faults: [Invalid spec.template.metadata.labels, Required spec.selector]
- set: {spec.selector: {}}
  faults: [Invalid spec.selector]
- set: {spec.strategy.type: Recreate}
  faults: [Forbidden spec.strategy.rollingUpdate]
- set: {spec.strategy.rollingUpdate.maxUnavailable: 0%}
  faults: [Invalid spec.strategy.rollingUpdate.maxUnavailable]
- set: {spec.strategy.rollingUpdate.maxUnavailable: 101%}
  faults: [Invalid spec.strategy.rollingUpdate.maxUnavailable]
- set: {spec.progressDeadlineSeconds: 1}
  faults: [Invalid spec.progressDeadlineSeconds]
- set: {spec.template.spec.restartPolicy: Never, spec.template.spec.activeDeadlineSeconds: 1}
  faults: [Forbidden spec.template.spec.activeDeadlineSeconds, NotSupported spec.template.spec.restartPolicy]
- set: {spec.template.spec.terminationGracePeriodSeconds: -1}
  gives: {spec: {template: {spec: {terminationGracePeriodSeconds: -1}}}}
- set: {spec.template.spec.serviceAccount: old}
  gives: {spec: {template: {spec: {serviceAccountName: old, serviceAccount: old}}}}
update:
- set: {spec.selector.matchExpressions: null}
  faults: [Invalid spec.selector]
- set: {spec.replicas: 3}
  gives: {metadata: {generation: 2}, spec: {replicas: 3}}
- set: {spec.strategy.type: Recreate}
  faults: [Forbidden spec.strategy.rollingUpdate]
status:
- set: {status: {replicas: 1, readyReplicas: 2, availableReplicas: 3}}
  faults: [Invalid status.availableReplicas, Invalid status.readyReplicas]
---
object:
  apiVersion: apps/v1
  kind: ReplicaSet
  metadata: {name: set}
  spec:
    selector: {matchLabels: {app: web}}
    template: {metadata: {labels: {app: web}}, spec: {containers: [{name: web, image: "web:1"}]}}
create:
- gives:
    metadata: {generation: 1}
    spec:
      replicas: 1
      template:
        spec:
          containers:
          - terminationMessagePath: /dev/termination-log
            terminationMessagePolicy: File
            imagePullPolicy: IfNotPresent
          restartPolicy: Always
          terminationGracePeriodSeconds: 30
          dnsPolicy: ClusterFirst
          securityContext: {}
          schedulerName: default-scheduler
    status: {replicas: 0}
- set: {spec.selector.matchLabels.app: other}
  faults: [Invalid spec.template.metadata.labels]
update:
- set: {spec.selector.matchExpressions: [{key: app, operator: Exists}]}
  faults: [Invalid spec.selector]
---
object:
  apiVersion: v1
  kind: ReplicationController
  metadata: {name: old}
  spec:
    replicas: 0
    selector: {app: web}
    template: {metadata: {labels: {app: web}}, spec: {containers: [{name: web, image: "web:1"}]}}
create:
- gives:
    metadata: {generation: 1, labels: {app: web}}
    spec:
      template:
        spec:
          containers:
          - terminationMessagePath: /dev/termination-log
            terminationMessagePolicy: File
            imagePullPolicy: IfNotPresent
          restartPolicy: Always
          terminationGracePeriodSeconds: 30
          dnsPolicy: ClusterFirst
          securityContext: {}
          schedulerName: default-scheduler
    status: {replicas: 0}
- set: {spec.template: null}
  faults: [Required spec.template]
- set: {spec.selector: null}
---
object:
  apiVersion: apps/v1
  kind: StatefulSet
  metadata: {name: db}
  spec:
    serviceName: db
    ordinals: {start: 1}
    podManagementPolicy: Parallel
    updateStrategy: {type: RollingUpdate, rollingUpdate: {partition: 1}}
    persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete}
    selector: {matchLabels: {app: db}}
    template:
      metadata: {labels: {app: db}}
      spec: {volumes: [{name: tmp}], containers: [{name: db, image: "db:1", volumeMounts: [{name: data, mountPath: /data}]}]}
    volumeClaimTemplates:
    - {metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
create:
- gives:
    metadata: {generation: 1}
    spec:
      replicas: 1
      template:
        spec:
          volumes: [{emptyDir: {}}]
          containers:
          - terminationMessagePath: /dev/termination-log
            terminationMessagePolicy: File
            imagePullPolicy: IfNotPresent
          restartPolicy: Always
          terminationGracePeriodSeconds: 30
          dnsPolicy: ClusterFirst
          securityContext: {}
          schedulerName: default-scheduler
      volumeClaimTemplates:
      - {kind: PersistentVolumeClaim, apiVersion: v1, spec: {volumeMode: Filesystem}, status: {phase: Pending}}
      revisionHistoryLimit: 10
      persistentVolumeClaimRetentionPolicy: {whenScaled: Retain}
    status: {replicas: 0, availableReplicas: 0}
- set: {metadata.name: a.b}
  faults: [Invalid metadata.name]
- set: {spec.updateStrategy.type: OnDelete}
  faults: [Invalid spec.updateStrategy.rollingUpdate]
- set: {spec.volumeClaimTemplates: null}
  faults: ['NotFound spec.template.spec.containers[0].volumeMounts[0].name']
- set: {spec.volumeClaimTemplates.0.spec.accessModes: null}
  faults: ['Required spec.volumeClaimTemplates[0].spec.accessModes']
- set: {spec.updateStrategy.rollingUpdate.maxUnavailable: 2}
- set:
    spec.volumeClaimTemplates.1:
      metadata: {name: Bad}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
  faults: ['Invalid spec.template.spec.volumes[1].name']
update:
- set: {spec.serviceName: other}
  faults: [Forbidden spec]
- set: {spec.volumeClaimTemplates.0.spec.resources.requests.storage: 2Gi}
  faults: [Forbidden spec]
- set: {spec.replicas: 0, spec.template.spec.containers.0.image: 'db:2'}
  gives: {metadata: {generation: 2}, spec: {replicas: 0, template: {spec: {containers: [{image: 'db:2'}]}}}}
---
object:
  apiVersion: apps/v1
  kind: DaemonSet
  metadata: {name: agent}
  spec:
    updateStrategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 1, maxSurge: 0}}
    selector: {matchLabels: {app: web}}
    template: {metadata: {labels: {app: web}}, spec: {containers: [{name: web, image: "web:1"}]}}
create:
- gives:
    metadata: {generation: 1, annotations: {deprecated.daemonset.template.generation: '1'}}
    spec:
      template:
        spec:
          containers:
          - terminationMessagePath: /dev/termination-log
            terminationMessagePolicy: File
            imagePullPolicy: IfNotPresent
          restartPolicy: Always
          terminationGracePeriodSeconds: 30
          dnsPolicy: ClusterFirst
          securityContext: {}
          schedulerName: default-scheduler
      revisionHistoryLimit: 10
    status: {currentNumberScheduled: 0, numberMisscheduled: 0, desiredNumberScheduled: 0, numberReady: 0}
- set: {spec.updateStrategy.rollingUpdate.maxSurge: 1}
  faults: [Invalid spec.updateStrategy.rollingUpdate.maxSurge]
- set: {spec.updateStrategy.rollingUpdate.maxUnavailable: 0}
  faults: [Required spec.updateStrategy.rollingUpdate.maxUnavailable]
update:
- set: {spec.selector.matchExpressions: [{key: app, operator: Exists}]}
  faults: [Invalid spec.selector]
---
object:
  apiVersion: apps/v1
  kind: ControllerRevision
  metadata: {name: db-1}
  revision: 1
  data: {spec: {a: b}}
create:
- set: {}
- set: {data: null}
  faults: [Required data]
update:
- set: {revision: 2}
  gives: {revision: 2}
- set: {data.spec.a: c}
  faults: [Invalid data]
---
object:
  apiVersion: batch/v1
  kind: Job
  metadata: {name: once}
  spec:
    template: {spec: {restartPolicy: Never, containers: [{name: work, image: "work:1"}]}}
create:
- gives:
    metadata: {generation: 1, labels: {batch.kubernetes.io/job-name: once, job-name: once}}
    spec:
      parallelism: 1
      completions: 1
      backoffLimit: 6
      manualSelector: false
      template:
        metadata: {labels: {batch.kubernetes.io/job-name: once, job-name: once}}
        spec:
          containers:
          - terminationMessagePath: /dev/termination-log
            terminationMessagePolicy: File
            imagePullPolicy: IfNotPresent
          terminationGracePeriodSeconds: 30
          dnsPolicy: ClusterFirst
          securityContext: {}
          schedulerName: default-scheduler
      completionMode: NonIndexed
      suspend: false
      podReplacementPolicy: TerminatingOrFailed
- set: {spec.template.spec.restartPolicy: null}
  faults: [Required spec.template.spec.restartPolicy]
- set: {spec.selector: {matchLabels: {a: b}}, spec.template.metadata.labels: {a: b}}
  faults: [Invalid spec.selector]
- set: {spec.completionMode: Indexed, spec.parallelism: 2}
  faults: [Required spec.completions]
- set: {spec.backoffLimitPerIndex: 1, spec.successPolicy: {rules: [{succeededCount: 1}]}}
  faults: [Invalid spec.backoffLimitPerIndex, Invalid spec.successPolicy]
- set: {spec.template.metadata.labels: {a: b}}
  gives: {metadata: {labels: {a: b}}, spec: {template: {metadata: {labels: {a: b}}}}}
update:
- set: {spec.completions: 2}
  faults: [Invalid spec.completions]
- set: {spec.parallelism: 2}
  gives: {metadata: {generation: 2}, spec: {parallelism: 2}}
- set: {spec.template.spec.nodeSelector: {a: b}}
  faults: [Invalid spec.template]
---
object:
  apiVersion: batch/v1
  kind: Job
  metadata: {name: indexed, labels: {a: b}}
  spec:
    suspend: true
    completionMode: Indexed
    completions: 5
    parallelism: 2
    backoffLimitPerIndex: 1
    maxFailedIndexes: 2
    activeDeadlineSeconds: 60
    ttlSecondsAfterFinished: 60
    managedBy: example.com/queue
    podReplacementPolicy: Failed
    successPolicy: {rules: [{succeededIndexes: "0,2-3", succeededCount: 2}]}
    podFailurePolicy:
      rules:
      - {action: FailIndex, onExitCodes: {containerName: work, operator: In, values: [1, 2]}}
      - {action: Ignore, onPodConditions: [{type: DisruptionTarget}]}
    manualSelector: true
    selector: {matchLabels: {app: work}}
    template: {metadata: {labels: {app: work}}, spec: {restartPolicy: Never, nodeSelector: {a: b}, containers: [{name: work, image: "work:1"}]}}
create:
- gives:
    metadata: {generation: 1}
    spec:
      podFailurePolicy: {rules: [{}, {onPodConditions: [{status: 'True'}]}]}
      backoffLimit: 2147483647
      template:
        spec:
          containers:
          - terminationMessagePath: /dev/termination-log
            terminationMessagePolicy: File
            imagePullPolicy: IfNotPresent
          terminationGracePeriodSeconds: 30
          dnsPolicy: ClusterFirst
          securityContext: {}
          schedulerName: default-scheduler
- set: {spec.successPolicy.rules.0.succeededCount: 4}
  faults: ['Invalid spec.successPolicy.rules[0].succeededCount']
- set: {spec.podFailurePolicy.rules.0.onExitCodes.values: [2, 0, 0]}
  faults:
  - Duplicate spec.podFailurePolicy.rules[0].onExitCodes.values[2]
  - Invalid spec.podFailurePolicy.rules[0].onExitCodes.values
  - Invalid spec.podFailurePolicy.rules[0].onExitCodes.values[1]
  - Invalid spec.podFailurePolicy.rules[0].onExitCodes.values[2]
- set: {spec.template.spec.restartPolicy: OnFailure}
  faults: [Invalid spec.template.spec.restartPolicy]
update:
- set: {spec.completions: 6}
  faults: [Invalid spec.completions]
- set: {spec.completions: 6, spec.parallelism: 6}
  gives: {metadata: {generation: 2}, spec: {parallelism: 6, completions: 6}}
- set: {spec.template.spec.nodeSelector.a: c}
  gives: {metadata: {generation: 2}, spec: {template: {spec: {nodeSelector: {a: c}}}}}
- set: {spec.template.spec.containers.0.image: b}
  faults: [Invalid spec.template]
---
object:
  apiVersion: batch/v1
  kind: CronJob
  metadata: {name: nightly}
  spec:
    schedule: 0 3 1 6 *
    timeZone: Europe/Paris
    concurrencyPolicy: Forbid
    startingDeadlineSeconds: 10
    jobTemplate:
      metadata: {labels: {a: b}}
      spec:
        template: {spec: {restartPolicy: Never, containers: [{name: work, image: "work:1"}]}}
create:
- gives:
    metadata: {generation: 1}
    spec:
      suspend: false
      jobTemplate:
        spec:
          template:
            spec:
              containers:
              - terminationMessagePath: /dev/termination-log
                terminationMessagePolicy: File
                imagePullPolicy: IfNotPresent
              terminationGracePeriodSeconds: 30
              dnsPolicy: ClusterFirst
              securityContext: {}
              schedulerName: default-scheduler
      successfulJobsHistoryLimit: 3
      failedJobsHistoryLimit: 1
- set: {spec.schedule: 61 * * * *}
  faults: [Invalid spec.schedule]
- set: {spec.schedule: '* * * *'}
  faults: [Invalid spec.schedule]
- set: {spec.schedule: 0 0 * * 7}
  faults: [Invalid spec.schedule]
- set: {spec.schedule: 0 0 L * *}
  faults: [Invalid spec.schedule]
- set: {spec.schedule: 5-1 * * * *}
  faults: [Invalid spec.schedule]
- set: {spec.schedule: '*/0 * * * *'}
  faults: [Invalid spec.schedule]
- set: {spec.schedule: '0/10 1,2-5/2 ? JAN-mar mon'}
  gives: {spec: {schedule: '0/10 1,2-5/2 ? JAN-mar mon'}}
- set: {spec.schedule: '@every 1h30m'}
  gives: {spec: {schedule: '@every 1h30m'}}
- set: {spec.schedule: '@every day'}
  faults: [Invalid spec.schedule]
- set: {spec.schedule: '@weekly'}
  gives: {spec: {schedule: '@weekly'}}
- set: {spec.schedule: TZ=UTC 0 0 * * *}
  faults: [Invalid spec.schedule]
- set: {spec.timeZone: Mars/Olympus}
  faults: [Invalid spec.timeZone]
- set: {spec.timeZone: Local}
  faults: [Invalid spec.timeZone]
- set: {spec.timeZone: UTC}
  gives: {spec: {timeZone: UTC}}
- set: {spec.timeZone: Etc/UTC}
  gives: {spec: {timeZone: Etc/UTC}}
- set: {spec.timeZone: US/Eastern}
  gives: {spec: {timeZone: US/Eastern}}
- set: {metadata.name: aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa}
  faults: [Invalid metadata.name]
- set: {spec.jobTemplate.spec.selector: {matchLabels: {a: b}}, spec.jobTemplate.spec.manualSelector: true}
  faults: [Invalid spec.jobTemplate.spec.selector, NotSupported spec.jobTemplate.spec.manualSelector]
---
object:
  apiVersion: autoscaling/v2
  kind: HorizontalPodAutoscaler
  metadata: {name: web}
  spec:
    scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: absent}
    minReplicas: 2
    maxReplicas: 5
    metrics:
    - {type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 50}}}
    - {type: ContainerResource, containerResource: {name: memory, container: web, target: {type: AverageValue, averageValue: 1Gi}}}
    - {type: Pods, pods: {metric: {name: hits}, target: {type: AverageValue, averageValue: "5"}}}
    - {type: Object, object: {metric: {name: hits}, describedObject: {apiVersion: v1, kind: Service, name: web}, target: {type: Value, value: "5"}}}
    - {type: External, external: {metric: {name: queue, selector: {matchLabels: {a: b}}}, target: {type: Value, value: "5"}}}
    behavior:
      scaleDown: {stabilizationWindowSeconds: 60, selectPolicy: Min, policies: [{type: Pods, value: 1, periodSeconds: 60}]}
create:
- gives:
    spec:
      behavior:
        scaleUp:
          stabilizationWindowSeconds: 0
          selectPolicy: Max
          policies: [{type: Pods, value: 4, periodSeconds: 15}, {type: Percent, value: 100, periodSeconds: 15}]
    status: {desiredReplicas: 0}
- set: {spec.maxReplicas: 1}
  faults: [Invalid spec.maxReplicas]
- set: {spec.metrics.0.resource.target.averageValue: '1'}
  faults: ['Forbidden spec.metrics[0].resource.target.averageValue']
- set: {spec.metrics.0.type: Pods}
  faults: ['Required spec.metrics[0].pods']
- set: {spec.scaleTargetRef.apiVersion: null}
  faults: [Invalid spec.scaleTargetRef.apiVersion]
- set: {spec.behavior.scaleDown.policies.0.periodSeconds: 1801}
  faults: ['Invalid spec.behavior.scaleDown.policies[0].periodSeconds']
---
object:
  apiVersion: autoscaling/v1
  kind: HorizontalPodAutoscaler
  metadata: {name: simple}
  spec: {scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: absent}, maxReplicas: 5, targetCPUUtilizationPercentage: 50}
create:
- gives: {spec: {minReplicas: 1}, status: {currentReplicas: 0, desiredReplicas: 0}}
- set: {spec.minReplicas: 6}
  faults: [Invalid spec.maxReplicas]
- set: {spec.targetCPUUtilizationPercentage: 0}
  faults: ['Invalid spec.metrics[0].resource.target.averageUtilization']
---
object:
  apiVersion: policy/v1
  kind: PodDisruptionBudget
  metadata: {name: web}
  spec: {minAvailable: 50%, unhealthyPodEvictionPolicy: AlwaysAllow, selector: {matchLabels: {app: other}}}
create:
- gives:
    metadata: {generation: 1}
    status: {disruptionsAllowed: 0, currentHealthy: 0, desiredHealthy: 0, expectedPods: 0}
- set: {spec.maxUnavailable: 1}
  faults: [Invalid spec]
- set: {spec.minAvailable: 101%}
  faults: [Invalid spec.minAvailable]
