apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: oranges.examples.kelpie.dev
spec:
  group: examples.kelpie.dev
  scope: Namespaced
  names: {kind: Orange, plural: oranges, singular: orange}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Ready, type: boolean, jsonPath: .status.ready}
        - {name: Address, type: string, jsonPath: .status.address}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [image]
              properties:
                image: {type: string, minLength: 1}
                port: {type: integer, minimum: 1, maximum: 65535, default: 80}
            status:
              type: object
              properties:
                ready: {type: boolean}
                address: {type: string}
                observedGeneration: {type: integer}
