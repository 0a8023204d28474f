"""The Toolbox that an agent holds: its catalogue of tools, the call path, tool lists and telemetry."""
