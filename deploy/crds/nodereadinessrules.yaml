# For clusters that have never run node-readiness-controller. It accepts and
# refuses the same objects as that project's CRD, so either one will do.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodereadinessrules.readiness.node.x-k8s.io
spec:
  group: readiness.node.x-k8s.io
  scope: Cluster
  names:
    kind: NodeReadinessRule
    listKind: NodeReadinessRuleList
    plural: nodereadinessrules
    singular: nodereadinessrule
    shortNames: [nrr]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Mode, type: string, jsonPath: .spec.enforcementMode}
        - {name: Taint, type: string, jsonPath: .spec.taint.key}
        - {name: Effect, type: string, jsonPath: .spec.taint.effect}
        - {name: DryRun, type: boolean, jsonPath: .spec.dryRun}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      selectableFields:
        - jsonPath: .spec.enforcementMode
        - jsonPath: .spec.taint.key
        - jsonPath: .spec.dryRun
      schema:
        openAPIV3Schema:
          description: Keeps a taint on nodes until their conditions say that they are fit for work.
          type: object
          required: [spec]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              description: Which nodes wait, for what, and under which taint.
              type: object
              required: [conditions, enforcementMode, nodeSelector, taint]
              x-kubernetes-validations:
                - rule: "(self.?conditionPolicy.orValue('') == 'anyOf') == (oldSelf.?conditionPolicy.orValue('') == 'anyOf')"
                  message: conditionPolicy cannot change
              properties:
                conditions:
                  description: The node conditions to wait for. Fixed once the rule exists.
                  type: array
                  minItems: 1
                  maxItems: 32
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  x-kubernetes-validations:
                    - {rule: self == oldSelf, message: conditions cannot change}
                  items:
                    type: object
                    required: [type, requiredStatus]
                    properties:
                      type:
                        description: A type in the node's status.conditions, matched exactly.
                        type: string
                        minLength: 1
                        maxLength: 316
                      requiredStatus:
                        description: The status that meets this condition.
                        type: string
                        enum: ["True", "False", Unknown]
                      defaultStatus:
                        description: The status to assume on a node that lacks the condition. Unknown if unset.
                        type: string
                        enum: ["True", "False", Unknown]
                conditionPolicy:
                  description: Whether every condition must be met (allOf, also if unset) or one is enough (anyOf).
                  type: string
                  enum: [allOf, anyOf]
                enforcementMode:
                  description: >-
                    With continuous, the taint returns whenever the rule is not satisfied. With
                    bootstrap-only, a node that has satisfied it once is left alone.
                  type: string
                  enum: [bootstrap-only, continuous]
                  x-kubernetes-validations:
                    - {rule: self == oldSelf, message: enforcementMode cannot change}
                nodeSelector:
                  description: A label selector for the nodes. An empty one matches them all.
                  type: object
                  x-kubernetes-map-type: atomic
                  x-kubernetes-validations:
                    - {rule: self == oldSelf, message: nodeSelector cannot change}
                  properties:
                    matchLabels:
                      type: object
                      additionalProperties: {type: string}
                    matchExpressions:
                      type: array
                      x-kubernetes-list-type: atomic
                      items:
                        type: object
                        required: [key, operator]
                        properties:
                          key: {type: string}
                          operator:
                            description: In, NotIn, Exists or DoesNotExist.
                            type: string
                          values:
                            type: array
                            x-kubernetes-list-type: atomic
                            items: {type: string}
                taint:
                  description: What a waiting node carries. It is recognized by key and effect.
                  type: object
                  required: [key, effect]
                  x-kubernetes-validations:
                    - rule: "self.key.matches('^readiness[.]k8s[.]io/[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?$')"
                      message: >-
                        the key must be readiness.k8s.io/ and a name of 1 to 63 letters, digits, '-', '_' or '.'
                        with a letter or digit at both ends
                    - rule: "self.key == oldSelf.key && self.effect == oldSelf.effect"
                      message: the key and effect cannot change
                    - rule: "!has(oldSelf.value) || (has(self.value) && self.value == oldSelf.value)"
                      message: the value cannot change once it is set
                  properties:
                    key: {type: string, maxLength: 253}
                    value: {type: string, maxLength: 63}
                    effect:
                      type: string
                      enum: [NoSchedule, PreferNoSchedule, NoExecute]
                    timeAdded:
                      description: Copied to the node as given.
                      type: string
                      format: date-time
                dryRun:
                  description: Change no node, and count what would change in status.dryRunResults.
                  type: boolean
            status:
              description: Written in batches and cut to fit. `isoline readiness` is always current and complete.
              type: object
              minProperties: 1
              properties:
                observedGeneration: {type: integer, format: int64, minimum: 1}
                appliedNodes:
                  description: Matching nodes on which the rule is in effect, tainted or not.
                  type: array
                  maxItems: 5000
                  x-kubernetes-list-type: set
                  items: {type: string, maxLength: 253}
                failedNodes:
                  description: Nodes on which a write for this rule is failing.
                  type: array
                  maxItems: 5000
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [nodeName]
                  items:
                    type: object
                    required: [nodeName, lastEvaluationTime]
                    properties:
                      nodeName:
                        type: string
                        minLength: 1
                        maxLength: 253
                        pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$'
                      lastEvaluationTime: {type: string, format: date-time}
                      reason: {type: string, minLength: 1, maxLength: 256}
                      message: {type: string, minLength: 1, maxLength: 10240}
                nodeEvaluations:
                  description: Each node's conditions and taint. An entry's time is when it last changed.
                  type: array
                  maxItems: 5000
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [nodeName]
                  items:
                    type: object
                    required: [nodeName, conditionResults, taintStatus, lastEvaluationTime]
                    properties:
                      nodeName:
                        type: string
                        minLength: 1
                        maxLength: 253
                        pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$'
                      taintStatus: {type: string, enum: [Present, Absent]}
                      lastEvaluationTime: {type: string, format: date-time}
                      conditionResults:
                        type: array
                        maxItems: 5000
                        x-kubernetes-list-type: map
                        x-kubernetes-list-map-keys: [type]
                        items:
                          type: object
                          required: [type, currentStatus, requiredStatus]
                          properties:
                            type: {type: string, minLength: 1, maxLength: 316}
                            currentStatus: {type: string, enum: ["True", "False", Unknown]}
                            requiredStatus: {type: string, enum: ["True", "False", Unknown]}
                            defaultStatus: {type: string, enum: ["True", "False", Unknown]}
                dryRunResults:
                  description: What the rule would do if dryRun were off.
                  type: object
                  minProperties: 1
                  required: [summary]
                  properties:
                    affectedNodes: {type: integer, format: int32, minimum: 0}
                    taintsToAdd: {type: integer, format: int32, minimum: 0}
                    taintsToRemove: {type: integer, format: int32, minimum: 0}
                    riskyOperations:
                      description: Matching nodes that lack at least one of the conditions.
                      type: integer
                      format: int32
                      minimum: 0
                    summary: {type: string, minLength: 1, maxLength: 4096}
