"""The controller: checks resources, compiles them into state, and reports on them."""
