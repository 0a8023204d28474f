"""How a spec refers to a value that is kept in another object."""

from toolcrib.resources.base import Model, ObjectName, Word


class KeyRef(Model):
    """One key of a Secret or a ConfigMap."""

    name: ObjectName
    """The object's name, in the same namespace."""
    key: Word
    """The key in its data."""


class ValueSource(Model):
    """Where a value comes from, when it is not written in the spec."""

    secret_key_ref: KeyRef
    """A Secret labelled `toolcrib.dev/tool-secret: "true"`. A change to it applies to the next call."""
