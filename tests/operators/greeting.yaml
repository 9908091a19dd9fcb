# The kind that both the kopf operator and the kube-rs one look after.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: greetings.tests.kelpie.dev
spec:
  group: tests.kelpie.dev
  scope: Namespaced
  names: {kind: Greeting, plural: greetings, singular: greeting}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              required: [name]
              properties:
                name: {type: string}
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
