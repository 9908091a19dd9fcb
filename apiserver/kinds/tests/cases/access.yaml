object:
  apiVersion: v1
  kind: ServiceAccount
  metadata: {name: web}
  secrets: [{name: token, kind: Secret}]
---
object:
  apiVersion: rbac.authorization.k8s.io/v1
  kind: Role
  metadata: {name: "team:reader"}
  rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]
---
object:
  apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRole
  metadata: {name: prober}
  rules: [{nonResourceURLs: [/healthz], verbs: [get]}]
  aggregationRule: {clusterRoleSelectors: [{matchLabels: {a: b}}]}
---
object:
  apiVersion: rbac.authorization.k8s.io/v1
  kind: RoleBinding
  metadata: {name: readers}
  roleRef: {kind: Role, name: reader}
  subjects: [{kind: ServiceAccount, name: web}, {kind: User, name: ann}]
---
object:
  apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRoleBinding
  metadata: {name: probers}
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: prober}
  subjects: [{kind: ServiceAccount, name: web, namespace: a}]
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
---
object:
  apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingWebhookConfiguration
  metadata: {name: check}
  webhooks:
  - {name: check.example.com, sideEffects: None, admissionReviewVersions: [v1], clientConfig: {url: "https://127.0.0.1/check"}}
---
object:
  apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicy
  metadata: {name: small}
  spec:
    matchConstraints: {resourceRules: [{operations: [CREATE], apiGroups: [example.com], apiVersions: [v1], resources: [things]}]}
    validations: [{expression: "true"}]
---
object:
  apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicyBinding
  metadata: {name: small}
  spec: {policyName: small, validationActions: [Warn], paramRef: {name: a, parameterNotFoundAction: Allow}}
