# A test stand-in for Volcano's PodGroup: the same fields and limits. Like the real one,
# it has no status subresource.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: podgroups.scheduling.volcano.sh
spec:
  group: scheduling.volcano.sh
  scope: Namespaced
  names: {kind: PodGroup, plural: podgroups, shortNames: [pg]}
  versions:
  - name: v1beta1
    served: true
    storage: true
    additionalPrinterColumns:
    - {name: Phase, type: string, jsonPath: .status.phase}
    - {name: MinMember, type: integer, jsonPath: .spec.minMember}
    - {name: Queue, type: string, jsonPath: .spec.queue}
    - {name: Owner, type: string, jsonPath: ".metadata.ownerReferences[0].name"}
    schema:
      openAPIV3Schema:
        type: object
        properties:
          spec:
            type: object
            properties:
              minMember: {type: integer, format: int32, minimum: 0}
              minResources:
                type: object
                additionalProperties:
                  x-kubernetes-int-or-string: true
                  pattern: '^[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$'
              minTaskMember:
                type: object
                additionalProperties: {type: integer, format: int32}
              queue:
                type: string
                default: default
                maxLength: 253
                pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$'
              priorityClassName: {type: string, maxLength: 253}
              networkTopology:
                type: object
                properties:
                  mode: {type: string, enum: [hard, soft], default: hard}
                  highestTierAllowed: {type: integer, minimum: 0}
                  highestTierName: {type: string, maxLength: 253}
              subGroupPolicy:
                type: array
                items: {type: object, x-kubernetes-preserve-unknown-fields: true}
          status:
            type: object
            properties:
              phase: {type: string, enum: [Pending, Inqueue, Running, Unknown, Completed]}
              running: {type: integer, format: int32, minimum: 0}
              succeeded: {type: integer, format: int32, minimum: 0}
              failed: {type: integer, format: int32, minimum: 0}
              conditions:
                type: array
                items: {type: object, x-kubernetes-preserve-unknown-fields: true}
