# Optional. Refuses doubtful NodeReadinessRules as they are created, with no
# webhook to run. Rules that already exist can always be updated and deleted.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: isoline-readiness-rules
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [readiness.node.x-k8s.io]
        apiVersions: [v1alpha1]
        resources: [nodereadinessrules]
        operations: [CREATE]
  variables:
    - name: labels
      expression: object.spec.nodeSelector.?matchLabels.orValue({})
    - name: expressions
      expression: object.spec.nodeSelector.?matchExpressions.orValue([])
    - name: bootstrapOnly
      expression: object.spec.enforcementMode == 'bootstrap-only'
  validations:
    - message: spec.nodeSelector is empty, and would match every node
      expression: size(variables.labels) + size(variables.expressions) > 0
    - message: spec.nodeSelector has an invalid label key or value
      expression: >-
        variables.labels.all(key,
          !format.qualifiedName().validate(key).hasValue() &&
          !format.labelValue().validate(variables.labels[key]).hasValue()) &&
        variables.expressions.all(e,
          !format.qualifiedName().validate(e.key).hasValue() &&
          e.?values.orValue([]).all(value, !format.labelValue().validate(value).hasValue()))
    - message: spec.nodeSelector takes In or NotIn with values, and Exists or DoesNotExist without
      expression: >-
        variables.expressions.all(e,
          e.operator in (size(e.?values.orValue([])) > 0 ? ['In', 'NotIn'] : ['Exists', 'DoesNotExist']))
    - message: no node would accept spec.taint.value, which must be a label value
      expression: "!format.labelValue().validate(object.spec.taint.?value.orValue('')).hasValue()"
    - message: a bootstrap-only rule with a defaultStatus could complete before its agent has reported
      expression: "!variables.bootstrapOnly || object.spec.conditions.all(c, !has(c.defaultStatus))"
    - message: a bootstrap-only rule with anyOf could complete before all of its agents have reported
      expression: "!variables.bootstrapOnly || object.spec.?conditionPolicy.orValue('') != 'anyOf'"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: isoline-readiness-rules
spec:
  policyName: isoline-readiness-rules
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: isoline-readiness-evictions
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [readiness.node.x-k8s.io]
        apiVersions: [v1alpha1]
        resources: [nodereadinessrules]
        operations: [CREATE]
  validations:
    - message: a NoExecute taint evicts the running pods that do not tolerate it
      expression: object.spec.taint.effect != 'NoExecute'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: isoline-readiness-evictions
spec:
  policyName: isoline-readiness-evictions
  validationActions: [Warn]
