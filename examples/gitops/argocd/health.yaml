# A patch for the ConfigMap argocd-cm. The scripts need none of Lua's optional libraries.
data:
  resource.customizations.health.toolcrib.dev_Tool: &ready |
    local status = obj.status or {}
    local conditions = {}
    for _, condition in ipairs(status.conditions or {}) do
      conditions[condition.type] = condition
    end
    local ready, stalled = conditions.Ready, conditions.Stalled
    if ready == nil or status.observedGeneration ~= obj.metadata.generation then
      return {status = "Progressing", message = "Waiting for the operator to see this spec."}
    end
    local health = "Progressing"
    if ready.status == "True" then
      health = "Healthy"
    elseif stalled ~= nil and stalled.status == "True" then
      health = "Degraded"
    end
    return {status = health, message = ready.reason .. ": " .. (ready.message or "")}
  resource.customizations.health.toolcrib.dev_ToolPolicy: *ready
  resource.customizations.health.toolcrib.dev_ClusterToolPolicy: *ready
  resource.customizations.health.toolcrib.dev_ToolServer: *ready
  resource.customizations.health.toolcrib.dev_ToolCallApproval: |
    local health = {
      Pending = "Suspended", Approved = "Suspended", Running = "Progressing",
      Succeeded = "Healthy", Denied = "Healthy", Expired = "Healthy", Cancelled = "Healthy",
      Failed = "Degraded", Unknown = "Degraded",
    }
    local status = obj.status or {}
    local phase = status.phase or "Pending"
    return {status = health[phase] or "Unknown", message = phase .. ": " .. (status.message or "Waiting for people")}
