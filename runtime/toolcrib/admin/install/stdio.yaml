# Bind this to the operator with a RoleBinding, in each namespace where it may run stdio servers.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: toolcrib-stdio
rules:
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [create, patch, delete]
  - apiGroups: [""]
    resources: [services]
    verbs: [create, patch, delete]
  # Not `patch`, whose answer would show the operator what a Secret holds.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [update, delete]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [toolcrib-stdio]
    verbs: [get]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
---
# Whoever can create any Deployment can use every service account and Secret of the namespace. The operator may create
# only one that has neither, and may change only the objects that it made.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: toolcrib-stdio
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - apiGroups: ["", apps]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE, DELETE]
        resources: [deployments, services, secrets]
        scope: "*"
  matchConditions:
    - name: operator
      expression: request.userInfo.username == 'system:serviceaccount:toolcrib-system:toolcrib-operator'
    - name: not-a-new-key
      expression: >-
        !(request.operation == 'CREATE' && request.resource.resource == 'secrets' &&
          request.name in ['toolcrib-digest-key', 'toolcrib-connection-key'])
  variables:
    - name: writes
      expression: "request.operation == 'DELETE' ? '' : request.resource.resource"
    - name: it
      expression: dyn(object)
    - name: own
      expression: "{'toolcrib.dev/stdio-server': request.name}"
    - name: pods
      expression: "variables.writes == 'deployments' ? [variables.it.spec.template] : []"
    - name: containers
      expression: >-
        size(variables.pods) == 0 ? [] :
          variables.pods[0].spec.containers + variables.pods[0].spec.?initContainers.orValue([])
  validations:
    - expression: >-
        request.name.startsWith('toolcrib-stdio') && [dyn(object), dyn(oldObject)].all(each, each == null ||
          each.metadata.?labels[?'toolcrib.dev/stdio-server'].orValue('') == request.name)
      message: the Toolcrib operator writes only objects that are its own
      reason: Forbidden
    - expression: variables.writes != 'secrets' || variables.it.type == 'Opaque'
      message: a stdio server's Secret must be Opaque
      reason: Forbidden
    - expression: >-
        variables.writes != 'services' || (variables.it.spec.type == 'ClusterIP' &&
          !has(variables.it.spec.externalIPs) && variables.it.spec.?selector.orValue({}) == variables.own)
      message: a stdio server's Service must be a ClusterIP for its own pod
      reason: Forbidden
    - expression: >-
        variables.writes != 'deployments' || variables.it.spec.replicas <= 1 && variables.pods.all(pod,
          pod.metadata.labels == variables.own &&
          pod.metadata.?annotations.orValue({}).all(key,
            key in ['toolcrib.dev/secret-version', 'kubectl.kubernetes.io/restartedAt']))
      message: a stdio server has one pod, with no labels or annotations but its own
      reason: Forbidden
    - expression: >-
        variables.pods.all(pod,
          pod.spec.?automountServiceAccountToken.orValue(true) == false && !has(pod.spec.serviceAccountName) &&
          pod.spec.?volumes.orValue([]).all(volume, has(volume.emptyDir))) &&
        variables.containers.all(container, !has(container.envFrom) && container.?env.orValue([]).all(variable,
          !has(variable.valueFrom) || variable.valueFrom.?secretKeyRef.?name.orValue('') == request.name))
      message: a stdio server's pod gets no service account, no volume but an emptyDir, and no Secret but its own
      reason: Forbidden
    - expression: >-
        variables.pods.all(pod,
          !has(pod.spec.hostNetwork) && !has(pod.spec.hostPID) && !has(pod.spec.hostIPC) &&
          !has(pod.spec.nodeName) && !has(pod.spec.tolerations) && !has(pod.spec.priorityClassName) &&
          !has(pod.spec.resourceClaims) &&
          pod.spec.securityContext.all(field, field in ['runAsNonRoot', 'runAsUser', 'runAsGroup', 'seccompProfile']) &&
          pod.spec.securityContext.?runAsNonRoot.orValue(false) &&
          pod.spec.securityContext.?seccompProfile.?type.orValue('') == 'RuntimeDefault') &&
        variables.containers.all(container,
          container.?ports.orValue([]).all(port, !has(port.hostPort)) &&
          container.?securityContext.orValue({}) == {'allowPrivilegeEscalation': dyn(false),
            'readOnlyRootFilesystem': dyn(true), 'capabilities': dyn({'drop': ['ALL']})})
      message: a stdio server's pod must be restricted
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: toolcrib-stdio
spec:
  policyName: toolcrib-stdio
  validationActions: [Deny]
