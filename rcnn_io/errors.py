"""What the package raises and warns about."""


class DataError(ValueError):
    """A file or record is wrong. The message names it, the cause and the fix."""


class ConfigError(ValueError):
    """An option is wrong, or contradicts another. The message names it and the fix."""


class DataWarning(UserWarning):
    """Data was clipped, dropped or ignored."""
