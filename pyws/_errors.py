"""What pyws raises. Each error is also the built-in that a caller would catch."""


class WorkspaceError(Exception):
    """The base of every pyws error."""

    def __init_subclass__(cls) -> None:
        if cls.__module__ == __name__:
            cls.__module__ = "pyws"  # pickles must outlive the private layout


WorkspaceError.__module__ = "pyws"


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

    path: str | None = None


class StoreConflictError(WorkspaceError, FileExistsError):
    """A save would replace what its workspace has not seen."""


class DeviceError(WorkspaceError, RuntimeError, ValueError):
    """A device is unknown, or cannot do what was asked."""


# The rest are private. Callers catch one of their bases.


class NoRoomError(OSError, OutOfMemoryError):
    """A full disk, or a full address space, under a store."""


class ForeignFileError(StoreCorruptError):
    """The file never was a pyws file."""


class NewerFormatError(StoreCorruptError):
    """The file is sound, for a later version."""


class StoreUnusableError(WorkspaceError, OSError):
    """The file is sound, but this handle or this mount cannot do what was asked."""


class NoSuchVersionError(WorkspaceError, IndexError, ValueError):
    """A file does not keep the version that was asked for."""


class NoSuchEntryError(DeviceError, IndexError):
    """An index is outside a DistributedArray."""
