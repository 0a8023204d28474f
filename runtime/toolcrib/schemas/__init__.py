"""JSON Schema: checking schemas, holding arguments to them, and exporting them to model providers."""
