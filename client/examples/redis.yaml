apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: redises.examples.kelpie.dev
spec:
  group: examples.kelpie.dev
  scope: Namespaced
  names: {kind: Redis, plural: redises, singular: redis}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: Primary, type: string, jsonPath: .status.primary}
        - {name: Last backup, type: date, jsonPath: .status.lastBackupTime}
      schema:
        openAPIV3Schema:
          type: object
          x-kubernetes-validations:
            - rule: self.metadata.name.matches('^[a-z][-a-z0-9]{0,39}$')
              message: the name must start with a letter, have no dot, and be at most 40 characters long
          properties:
            spec:
              type: object
              default: {}
              properties:
                image: {type: string, minLength: 1, default: "redis:7"}
                replicas: {type: integer, minimum: 1, maximum: 100, default: 1}
                backupSchedule: {type: string, default: "0 3 * * *"}
                storage:
                  type: string
                  pattern: ^[1-9][0-9]{0,5}[MGT]i$
                  default: 1Gi
                  x-kubernetes-validations:
                    - {rule: self == oldSelf, message: a StatefulSet's volumes cannot be resized}
            status:
              type: object
              properties:
                phase: {type: string}
                primary: {type: string}
                readyReplicas: {type: integer}
                lastBackupTime: {type: string, format: date-time}
                observedGeneration: {type: integer}
