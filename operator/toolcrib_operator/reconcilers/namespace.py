"""Connects the reconcilers of one namespace to each other and to the watches."""

from toolcrib.clients.kubernetes.informer import Change
from toolcrib.resources.kinds import Kind
from toolcrib_operator.reconcilers.approvals.reconciler import ToolCallApprovalReconciler
from toolcrib_operator.reconcilers.heartbeats import HeartbeatTracker
from toolcrib_operator.reconcilers.policies.cluster import ClusterToolPolicyReconciler
from toolcrib_operator.reconcilers.policies.reconciler import ToolPolicyReconciler
from toolcrib_operator.reconcilers.servers.reconciler import ToolServerReconciler
from toolcrib_operator.reconcilers.tools.reconciler import ToolReconciler
from toolcrib_operator.runtime.scope import Scope


class NamespaceReconcilers:
    """The four reconcilers of one namespace, and the heartbeats from which two of them take conditions."""

    def __init__(self, scope: Scope, cluster_policies: ClusterToolPolicyReconciler) -> None:
        self.heartbeats = HeartbeatTracker(scope)
        self.approvals = ToolCallApprovalReconciler(scope)
        self.servers = ToolServerReconciler(scope)
        self.tools = ToolReconciler(scope, self.heartbeats)
        # Tools and policies each wait for the other before they publish, so each needs the other.
        self.policies = ToolPolicyReconciler(scope, self.heartbeats, self.tools, self.servers, cluster_policies)
        self.tools.policies = self.policies

    def on_change(self, kind: Kind, change: Change) -> None:
        for watcher in (self.heartbeats, self.approvals, self.servers, self.tools, self.policies):
            watcher.on_change(kind, change)
