"""The error that a user can fix."""


class UserError(ValueError):
  """Bad input. The message names the file or key, and the fix."""
