"""One reconciler for each kind of resource."""
