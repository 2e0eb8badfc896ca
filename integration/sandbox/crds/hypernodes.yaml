# A test stand-in for Volcano's HyperNode: the same fields and limits.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: hypernodes.topology.volcano.sh
spec:
  group: topology.volcano.sh
  scope: Cluster
  names: {kind: HyperNode, plural: hypernodes, shortNames: [hn]}
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources: {status: {}}
    additionalPrinterColumns:
    - {name: Tier, type: integer, jsonPath: .spec.tier}
    - {name: TierName, type: string, jsonPath: .spec.tierName}
    - {name: NodeCount, type: integer, jsonPath: .status.nodeCount}
    schema:
      openAPIV3Schema:
        type: object
        properties:
          spec:
            type: object
            required: [tier]
            properties:
              tier: {type: integer, minimum: 0}
              tierName: {type: string, maxLength: 253}
              members:
                type: array
                minItems: 1
                items:
                  type: object
                  required: [type]
                  properties:
                    type: {type: string, enum: [Node, HyperNode]}
                    selector:
                      type: object
                      minProperties: 1
                      maxProperties: 1
                      properties:
                        exactMatch:
                          type: object
                          required: [name]
                          properties:
                            name: {type: string, maxLength: 253, pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$'}
                        regexMatch:
                          type: object
                          required: [pattern]
                          properties:
                            pattern: {type: string, minLength: 1}
                        labelMatch:
                          type: object
                          properties:
                            matchLabels: {type: object, additionalProperties: {type: string}}
                            matchExpressions:
                              type: array
                              items:
                                type: object
                                required: [key, operator]
                                properties:
                                  key: {type: string}
                                  operator: {type: string}
                                  values: {type: array, items: {type: string}}
          status:
            type: object
            properties:
              nodeCount: {type: integer, format: int64, minimum: 0}
              conditions:
                type: array
                items:
                  type: object
                  required: [type, status, reason, message, lastTransitionTime]
                  properties:
                    type: {type: string, maxLength: 316}
                    status: {type: string, enum: ["True", "False", Unknown]}
                    reason: {type: string, maxLength: 1024, pattern: '^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$'}
                    message: {type: string, maxLength: 32768}
                    lastTransitionTime: {type: string, format: date-time}
                    observedGeneration: {type: integer, format: int64, minimum: 0}
