# matchConstraints spell out their defaults, or a second server-side apply would conflict with the first.

# The API server, not a client, says who asked and who approved.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: toolcrib-approvals
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - apiGroups: [toolcrib.dev]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [toolcallapprovals]
        scope: "*"
  variables:
    - name: me
      expression: request.userInfo.username
    - name: creating
      expression: request.operation == 'CREATE'
    - name: spec
      expression: dyn(object.spec)
    - name: oldSpec
      expression: "variables.creating ? variables.spec : dyn(oldObject.spec)"
    - name: decisions
      expression: "has(variables.spec.decisions) ? variables.spec.decisions : {}"
    - name: earlier
      expression: "!variables.creating && has(variables.oldSpec.decisions) ? variables.oldSpec.decisions : {}"
    - name: added
      expression: variables.decisions.filter(user, !(user in variables.earlier))
    - name: phase
      expression: "variables.creating ? 'Pending' : oldObject.?status.?phase.orValue('Pending')"
    - name: vouching
      expression: variables.added.exists(user, has(variables.decisions[user].vouchedBy))
    - name: approvals
      expression: authorizer.group('toolcrib.dev').resource('toolcallapprovals').namespace(request.namespace)
    - name: myGroups
      expression: request.userInfo.?groups.orValue([])
    - name: quorums
      expression: "has(variables.spec.quorums) ? variables.spec.quorums : []"
    - name: asked
      expression: variables.quorums.map(quorum, quorum.groups.map(group, string(group)).join(' or ')).join(' or ')
    - name: required
      expression: >-
        variables.creating ? variables.spec.count : dyn(oldObject).?status.?required.orValue(variables.spec.count)
    # For each new approval, the groups that it counts for: those that it names, or else those of whoever sends it.
    - name: memberships
      expression: >-
        variables.added.map(user, variables.decisions[user]).filter(decision, decision.verdict == 'Approve')
          .map(decision, has(decision.groups) ? decision.groups : dyn(variables.vouching ? [] : variables.myGroups))
  validations:
    # A Toolbox tells from this refusal that the policy in force is one that checks groups.
    - expression: size(variables.quorums) == 0 || variables.spec.by == 'Approver'
      message: only approvers can be asked for by group
      reason: Forbidden
    - expression: "!variables.creating || size(variables.added) == 0"
      message: an approval cannot be created with decisions
      reason: Forbidden
    - expression: "!variables.creating || variables.spec.requester == variables.me"
      messageExpression: "'spec.requester must be your own user name, ' + variables.me"
      reason: Forbidden
    - expression: >-
        variables.spec.all(field, field == 'decisions' ||
          (field in variables.oldSpec && variables.spec[field] == variables.oldSpec[field])) &&
        variables.oldSpec.all(field, field == 'decisions' || field in variables.spec)
      message: the call cannot be changed. To run it with other arguments, put them in your decision, as "arguments"
      reason: Forbidden
    - expression: >-
        variables.earlier.all(user,
          user in variables.decisions && variables.decisions[user] == variables.earlier[user])
      message: decisions are final, and cannot be changed or removed
      reason: Forbidden
    - expression: variables.vouching || variables.added.all(user, user == variables.me)
      messageExpression: >-
        'decide under your own user name. Type: kubectl -n ' + request.namespace + ' patch tca ' + request.name +
        ' --type merge -p \'{"spec":{"decisions":{"' + variables.me + '":{"verdict":"Approve"}}}}\' (or "Deny")'
      reason: Forbidden
    - expression: "!variables.vouching || variables.approvals.name(request.name).check('vouch').allowed()"
      messageExpression: >-
        variables.me + ' lacks the RBAC verb "vouch" on toolcallapprovals, and can decide only under its own name'
      reason: Forbidden
    # This also keeps out administrators, who have "vouch" only because they have every verb.
    - expression: >-
        !variables.vouching ||
          (variables.me != variables.spec.requester && !variables.approvals.check('create').allowed())
      message: an account that can ask for approvals cannot vouch for approvers
      reason: Forbidden
    - expression: >-
        !variables.vouching || variables.added.all(user, user != '' && user != variables.me &&
          !user.startsWith('system:') && variables.decisions[user].?vouchedBy.orValue('') == variables.me)
      messageExpression: >-
        'vouch for a person, not for yourself or a system account, and set vouchedBy to ' + variables.me
      reason: Forbidden
    # The API server cannot see the RBAC of a person who is vouched for. The account that vouches checks it.
    - expression: >-
        size(variables.added) == 0 || variables.vouching || authorizer.group('toolcrib.dev').resource('tools')
          .namespace(request.namespace).name(variables.spec.tool).check('approve').allowed()
      messageExpression: >-
        variables.me + ' lacks the RBAC verb "approve" on the Tool ' + string(variables.spec.tool) +
        '. An administrator can type: kubectl -n ' + request.namespace + ' create rolebinding approver-NAME' +
        ' --clusterrole toolcrib-approver --user ' + variables.me
      reason: Forbidden
    - expression: >-
        variables.added.all(user, variables.decisions[user].verdict == 'Deny' ||
          [string(user), string(variables.me)].all(who,
            who != variables.spec.requester && who != variables.spec.caller.?user.orValue('')))
      message: you cannot approve your own call. Ask someone else, or Deny it
      reason: Forbidden
    - expression: >-
        variables.vouching || variables.added.all(user, !has(variables.decisions[user].groups) ||
          variables.decisions[user].groups.all(group, group in variables.myGroups))
      message: a decision can name only groups that you are in. To see them, type kubectl auth whoami
      reason: Forbidden
    # Someone outside the groups may approve only where another rule needs more people than any group does.
    - expression: >-
        variables.quorums.all(quorum, quorum.count < variables.required) || variables.memberships.all(groups,
          variables.quorums.exists(quorum, quorum.groups.exists(group, group in groups)))
      messageExpression: "'only members of ' + variables.asked + ' may approve this call'"
      reason: Forbidden
    # A policy cannot write into a decision whose groups it has checked. So one that names no groups is taken to count
    # toward every quorum, and is let in only if it does.
    - expression: >-
        variables.added.all(user, variables.decisions[user].verdict == 'Deny' ||
          has(variables.decisions[user].groups) || variables.quorums.all(quorum,
            !variables.vouching && quorum.groups.exists(group, group in variables.myGroups)))
      messageExpression: >-
        'you are not in every group that this call needs, so name yours. Type: kubectl -n ' + request.namespace +
        ' patch tca ' + request.name + ' --type merge -p \'{"spec":{"decisions":{"' + variables.me +
        '":{"verdict":"Approve","groups":[' + variables.myGroups.filter(group,
          variables.quorums.exists(quorum, group in quorum.groups)).map(group, strings.quote(group)).join(',') +
        ']}}}}\''
      reason: Forbidden
    - expression: >-
        !has(variables.spec.sensitive) || variables.added.all(user, !has(variables.decisions[user].arguments) ||
          type(variables.decisions[user].arguments) != map || variables.spec.sensitive.all(name,
            !(name in variables.decisions[user].arguments) || variables.decisions[user].arguments[name] == '***'))
      message: sensitive arguments cannot be edited. Leave them out of "arguments"
      reason: Forbidden
    - expression: size(variables.added) == 0 || variables.phase in ['Pending', 'Approved']
      messageExpression: "'it is too late to decide: this call is ' + string(variables.phase)"
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: toolcrib-approvals
spec:
  policyName: toolcrib-approvals
  validationActions: [Deny]
---
# Agents believe the state ConfigMaps, so only the operator may write them. Anyone with the right to may delete
# one (the operator rebuilds it) or change its annotations and owners (as the garbage collector does).
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: toolcrib-state
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [configmaps]
        scope: "*"
  variables:
    - name: operator
      expression: request.userInfo.username == 'system:serviceaccount:toolcrib-system:toolcrib-operator'
    - name: state
      expression: >-
        object.metadata.?name.orValue('').startsWith('toolcrib-state-') ||
        object.metadata.?labels[?'toolcrib.dev/state'].hasValue()
  validations:
    - expression: >-
        !variables.state || variables.operator || (request.operation == 'UPDATE' &&
          object.?data == oldObject.?data && object.?binaryData == oldObject.?binaryData &&
          object.?immutable == oldObject.?immutable &&
          object.metadata.?labels[?'toolcrib.dev/state'] == oldObject.metadata.?labels[?'toolcrib.dev/state'])
      message: only the Toolcrib operator writes state ConfigMaps. Edit the Tool or ToolPolicy instead
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: toolcrib-state
spec:
  policyName: toolcrib-state
  validationActions: [Deny]
---
# RBAC cannot limit the operator to the objects that are its own. This does.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: toolcrib-operator
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - apiGroups: ["", apps, coordination.k8s.io, toolcrib.dev]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE, DELETE]
        resources: [configmaps, secrets, controllerrevisions, leases, tools]
        scope: "*"
  matchConditions:
    - name: operator
      expression: request.userInfo.username == 'system:serviceaccount:toolcrib-system:toolcrib-operator'
  variables:
    - name: it
      expression: "dyn(request.operation == 'CREATE' ? object : oldObject)"
    - name: kind
      expression: request.resource.resource
    - name: labels
      expression: variables.it.metadata.?labels.orValue({})
    - name: owners
      expression: variables.it.metadata.?ownerReferences.orValue([]).map(owner, owner.apiVersion.split('/')[0])
    # A ToolServer's Tool that has lost its owner, as in a restore. The operator cannot put these marks on another.
    - name: orphan
      expression: >-
        request.operation != 'CREATE' && size(variables.owners) == 0 && 'toolcrib.dev/server' in variables.labels &&
        variables.it.metadata.name.startsWith(variables.labels['toolcrib.dev/server'] + '-') &&
        ['toolcrib.dev/upstream-name', 'toolcrib.dev/upstream-digest'].all(key,
          key in variables.it.metadata.?annotations.orValue({}))
  validations:
    - expression: >-
        (variables.kind == 'configmaps' && 'toolcrib.dev/state' in variables.labels) ||
        (variables.kind == 'secrets' && request.name == 'toolcrib-digest-key' && variables.it.type == 'Opaque') ||
        (variables.kind == 'secrets' && request.name.startsWith('toolcrib-stdio')) ||
        (variables.kind == 'secrets' && request.name == 'toolcrib-connection-key' && variables.it.type == 'Opaque') ||
        (variables.kind == 'leases' && request.name.startsWith('toolcrib-')) ||
        (variables.kind == 'tools' && variables.orphan) ||
        (variables.kind in ['tools', 'controllerrevisions'] && 'toolcrib.dev' in variables.owners)
      message: the Toolcrib operator writes only objects that are its own
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: toolcrib-operator
spec:
  policyName: toolcrib-operator
  validationActions: [Deny]
