"""What Redact rules find and mask. `redactor.Redactor` is the way in."""
