# A test stand-in for Karmada's ResourceBinding. What a scheduler writes is
# checked as strictly as upstream; the rest of the spec is taken as it comes.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: resourcebindings.work.karmada.io
spec:
  group: work.karmada.io
  scope: Namespaced
  names: {kind: ResourceBinding, plural: resourcebindings, shortNames: [rb]}
  versions:
  - name: v1alpha2
    served: true
    storage: true
    subresources: {status: {}}
    additionalPrinterColumns:
    - {name: Scheduled, type: string, jsonPath: '.status.conditions[?(@.type=="Scheduled")].reason'}
    - {name: Clusters, type: string, jsonPath: .spec.clusters}
    schema:
      openAPIV3Schema:
        type: object
        required: [spec]
        properties:
          spec:
            type: object
            required: [resource]
            x-kubernetes-preserve-unknown-fields: true
            properties:
              resource: {type: object, x-kubernetes-preserve-unknown-fields: true}
              replicas: {type: integer, format: int32}
              clusters:
                type: array
                items:
                  type: object
                  required: [name]
                  properties:
                    name: {type: string}
                    replicas: {type: integer, format: int32}
          status:
            type: object
            properties:
              aggregatedStatus:
                type: array
                items: {type: object, x-kubernetes-preserve-unknown-fields: true}
              lastScheduledTime: {type: string, format: date-time}
              schedulerObservedGeneration: {type: integer, format: int64}
              schedulerObservingAffinityName: {type: string}
              conditions:
                type: array
                items:
                  type: object
                  required: [type, status, reason, message, lastTransitionTime]
                  properties:
                    type: {type: string}
                    status: {type: string, enum: ["True", "False", Unknown]}
                    reason: {type: string, minLength: 1, maxLength: 1024}
                    message: {type: string, maxLength: 32768}
                    observedGeneration: {type: integer, format: int64}
                    lastTransitionTime: {type: string, format: date-time}
