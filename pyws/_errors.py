"""What pyws raises. Each error is also the built-in that a caller would catch."""


class WorkspaceError(Exception):
    """The base of every pyws error."""


class ConfigurationError(WorkspaceError, ValueError):
    """A configuration, or a workspace id, that cannot be used."""


class ScopeError(WorkspaceError, RuntimeError):
    """A scope was opened, closed or destroyed at the wrong time."""


class OutOfMemoryError(MemoryError, WorkspaceError):  # in this order, or MemoryError.__new__ refuses to unpickle it
    """A budget, the address space or a disk has run out."""


class StoreCorruptError(WorkspaceError, OSError, ValueError):
    """A file is damaged, foreign, or from a newer version."""


class StoreLockedError(WorkspaceError, BlockingIOError):
    """Another writer has the file."""


class DeviceError(WorkspaceError, RuntimeError, ValueError):
    """A device is unknown, or cannot do what was asked."""


for _error in (WorkspaceError, *WorkspaceError.__subclasses__()):
    _error.__module__ = "pyws"
