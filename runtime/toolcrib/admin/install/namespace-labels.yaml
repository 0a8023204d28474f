# A namespace's own administrator may have the right to label it, through a RoleBinding. A label that a
# ClusterToolPolicy selects by would then be a way out of that policy, so changing one takes a cluster-wide right.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: toolcrib-namespace-labels
spec:
  # With Fail, no namespace could be changed while the CRD is missing, as it is during an install or after a removal.
  failurePolicy: Ignore
  paramKind: {apiVersion: toolcrib.dev/v1alpha1, kind: ClusterToolPolicy}
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [namespaces, namespaces/status, namespaces/finalize]
        scope: "*"
  variables:
    - name: keys
      expression: >-
        params.spec.?namespaceSelector.?matchLabels.orValue({}).map(key, key) +
        params.spec.?namespaceSelector.?matchExpressions.orValue([]).map(each, each.key)
    - name: changed
      expression: variables.keys.filter(key, object.metadata.?labels[?key] != oldObject.metadata.?labels[?key])
  validations:
    - expression: >-
        size(variables.changed) == 0 || authorizer.group('').resource('namespaces').check('patch').allowed() ||
        authorizer.group('').resource('namespaces').check('update').allowed()
      messageExpression: >-
        'the ClusterToolPolicy ' + string(params.metadata.name) + ' selects by the label ' +
        string(variables.changed[0]) + ', so only someone who may change every namespace can change it'
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: toolcrib-namespace-labels
spec:
  policyName: toolcrib-namespace-labels
  paramRef:
    selector: {}
    parameterNotFoundAction: Allow
  validationActions: [Deny]
