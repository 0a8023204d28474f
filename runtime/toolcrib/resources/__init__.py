"""The one definition of each custom resource. CRDs and the field reference are generated from these."""
