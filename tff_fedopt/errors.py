"""The errors that name a cause the user can act on."""


class InputError(ValueError):
    """A setting, model or file that cannot be used as given."""


class DivergedError(RuntimeError):
    """Training stopped because its rounds no longer give finite results."""


class LoweringError(InputError):
    """A computation that the xla backend cannot run exactly."""
