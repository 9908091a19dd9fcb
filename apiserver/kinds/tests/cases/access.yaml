object:
  apiVersion: v1
  kind: ServiceAccount
  metadata: {name: web}
  secrets: [{name: token, kind: Secret}]
create:
- gives: {secrets: [{kind: null}]}
- set: {metadata.name: Web}
  faults: [Invalid metadata.name]
---
object:
  apiVersion: rbac.authorization.k8s.io/v1
  kind: Role
  metadata: {name: "team:reader"}
  rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]
create:
- set: {}
- set: {rules.0: {}}
  faults: ['Required rules[0].apiGroups', 'Required rules[0].resources', 'Required rules[0].verbs']
- set: {rules.0: {verbs: [get], nonResourceURLs: [/a]}}
  faults: ['Invalid rules[0].nonResourceURLs']
- set: {metadata.name: a%b}
  faults: [Invalid metadata.name]
---
object:
  apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRole
  metadata: {name: prober}
  rules: [{nonResourceURLs: [/healthz], verbs: [get]}]
  aggregationRule: {clusterRoleSelectors: [{matchLabels: {a: b}}]}
create:
- set: {}
- set: {rules.0.resources: [pods]}
  faults: ['Invalid rules[0].nonResourceURLs']
- set: {aggregationRule: {}}
  faults: [Required aggregationRule.clusterRoleSelectors]
---
object:
  apiVersion: rbac.authorization.k8s.io/v1
  kind: RoleBinding
  metadata: {name: readers}
  roleRef: {kind: Role, name: reader}
  subjects: [{kind: ServiceAccount, name: web}, {kind: User, name: ann}]
create:
- gives: {subjects: [{}, {apiGroup: rbac.authorization.k8s.io}], roleRef: {apiGroup: rbac.authorization.k8s.io}}
- set: {roleRef.kind: Odd, subjects.1.kind: Odd}
  faults: [NotSupported roleRef.kind, 'NotSupported subjects[1].kind']
update:
- set: {roleRef.name: other}
  faults: [Invalid roleRef]
---
object:
  apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRoleBinding
  metadata: {name: probers}
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: prober}
  subjects: [{kind: ServiceAccount, name: web, namespace: a}]
create:
- set: {}
- set: {roleRef.kind: Role, subjects.0.namespace: null}
  faults: [NotSupported roleRef.kind, 'Required subjects[0].namespace']
---
object:
  apiVersion: admissionregistration.k8s.io/v1
  kind: MutatingWebhookConfiguration
  metadata: {name: inject}
  webhooks:
  - name: inject.example.com
    sideEffects: None
    timeoutSeconds: 5
    admissionReviewVersions: [v1]
    clientConfig: {service: {name: inject, namespace: a, path: /inject, port: 443}}
    objectSelector: {matchLabels: {a: b}}
    matchConditions: [{name: always, expression: "true"}]
    rules: [{operations: [CREATE], apiGroups: [example.com], apiVersions: [v1], resources: [things], scope: Cluster}]
create:
- gives:
    metadata: {generation: 1}
    webhooks: [{failurePolicy: Fail, matchPolicy: Equivalent, namespaceSelector: {}, reinvocationPolicy: Never}]
- set: {webhooks.0.name: short.name, webhooks.0.sideEffects: null, webhooks.0.timeoutSeconds: 31}
  faults: ['Invalid webhooks[0].name', 'Invalid webhooks[0].timeoutSeconds', 'Required webhooks[0].sideEffects']
- set: {webhooks.0.rules.0.operations: ['*', CREATE], webhooks.0.rules.0.resources: ['*', pods]}
  faults: ['Invalid webhooks[0].rules[0].operations', 'Invalid webhooks[0].rules[0].resources']
- set: {webhooks.0.admissionReviewVersions: [v2]}
  faults: ['Invalid webhooks[0].admissionReviewVersions']
- set: {webhooks.0.clientConfig: {}}
  faults: ['Required webhooks[0].clientConfig']
---
object:
  apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingWebhookConfiguration
  metadata: {name: check}
  webhooks:
  - {name: check.example.com, sideEffects: None, admissionReviewVersions: [v1], clientConfig: {url: "https://127.0.0.1/check"}}
create:
- gives:
    metadata: {generation: 1}
    webhooks:
    - {failurePolicy: Fail, matchPolicy: Equivalent, namespaceSelector: {}, objectSelector: {}, timeoutSeconds: 10}
- set: {webhooks.0.clientConfig.url: 'http://127.0.0.1/check'}
  faults: ['Invalid webhooks[0].clientConfig.url']
---
object:
  apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicy
  metadata: {name: small}
  spec:
    matchConstraints: {resourceRules: [{operations: [CREATE], apiGroups: [example.com], apiVersions: [v1], resources: [things]}]}
    validations: [{expression: "true"}]
create:
- gives:
    metadata: {generation: 1}
    spec:
      matchConstraints:
        namespaceSelector: {}
        objectSelector: {}
        resourceRules: [{scope: '*'}]
        matchPolicy: Equivalent
      failurePolicy: Fail
- set: {spec.validations: null}
  faults: [Required spec.auditAnnotations, Required spec.validations]
---
object:
  apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicyBinding
  metadata: {name: small}
  spec: {policyName: small, validationActions: [Warn], paramRef: {name: a, parameterNotFoundAction: Allow}}
create:
- gives: {metadata: {generation: 1}}
- set: {spec.validationActions: null}
  faults: [Required spec.validationActions]
