"""One reconciler for each kind of resource. `namespace.py` makes a set of them for each namespace.

Each reconciler has an `on_change`, which sees every change in its namespace and only queues jobs, and a `reconcile`,
which is the job that brings one resource up to date. A job that raises is retried.

The order in which tools and policies are published
---------------------------------------------------
Toolcrib promises that changes never cross: however far behind the operator or a watch is, a Toolbox allows only calls
that the resources, taken together at some one moment, allowed. That takes care, because Tools and policies arrive on
separate watches, either of which may be behind, and because they are published one ConfigMap at a time. Two rules
keep the promise.

1. A tool waits for the policies that came before it. Suppose that someone creates a Deny policy and then enables a
   Tool. If the Tool were published first, it could be called, although it never was both enabled and unguarded. So
   before it publishes a tool, `ToolReconciler._publish_policies_first` has the policies listed from the API server and
   published, and then reads the Tool again to see that it has not changed meanwhile. Removing a tool or switching it
   off does not wait, since that is safe under any policies.

2. A policy loosens only after the tools that changed before it. Suppose that someone disables a Tool and then deletes
   the Deny policy that guarded it. If the deletion were published first, the tool could be called until its own change
   followed. So the old version of a changed policy stays in force beside the new one, and a call must satisfy both.
   `ToolPolicyReconciler._retire_superseded` removes the old version only after it has brought every ToolServer, and
   then every Tool, up to date with the API server.

ClusterToolPolicies follow the same rules. Those that select a namespace count among its policies, so a change to the
namespace's labels creates or deletes policies there. They and the labels are read at the very resource version of the
list of ToolPolicies, so that all three are of one moment.

tests/operator/test_crossing.py and test_removal.py try the known cases, and tests/model tries random ones.
"""
