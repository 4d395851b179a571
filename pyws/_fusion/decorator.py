"""`pyws.fused`."""

import functools
import inspect
import operator
import sys
import threading
import types
from collections.abc import Callable
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

from pyws._config.configuration import WorkspaceConfiguration
from pyws._config.policies import SpillPolicy
from pyws._errors import ConfigurationError
from pyws._fusion.calls import Caller
from pyws._fusion.explanation import Log, explanation
from pyws._fusion.rewrite.source import Block, blocks_around, receive
from pyws._scopes.scope import pool_behind
from pyws._workspace.workspace import Workspace

Parameters = ParamSpec("Parameters")
Rest = ParamSpec("Rest")
Result = TypeVar("Result")

_GROWING = WorkspaceConfiguration(policy_spill=SpillPolicy.REALLOCATE)
_thread = threading.local()


def _own_workspace() -> Workspace:
    workspace: Workspace | None = getattr(_thread, "workspace", None)
    if workspace is None or pool_behind(workspace).retired:
        workspace = _thread.workspace = Workspace(_GROWING, id="pyws.fused")
    return workspace


def _can_fuse(function: Callable[..., Any]) -> bool:
    checks = inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction
    return not any(check(function) for check in checks)


class Fused(Caller, Generic[Parameters, Result]):
    """A function under `pyws.fused`."""

    __wrapped__: Callable[Parameters, Result]
    __qualname__: str

    def __init__(self, function: Callable[Parameters, Result], threads: int | None) -> None:
        super().__init__(function, threads or 0, _own_workspace)
        functools.update_wrapper(self, function)
        self._threads = threads

    def explain(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> str:
        """Call the function, and tell by source line its passes, their time and what ended them, dearest first."""
        log = Log()
        self._call(args, kwargs, log)
        return explanation(getattr(self, "__name__", repr(self.__wrapped__)), log)

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...

    @overload
    def __get__(
        self: "Fused[Concatenate[Any, Rest], Result]", instance: object, owner: type | None = None
    ) -> "Fused[Rest, Result]": ...

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        is_bound = instance is not None and hasattr(type(self.__wrapped__), "__get__")
        return _Method(self, instance) if is_bound else self

    def __repr__(self) -> str:
        return f"<fused {self.__wrapped__!r}>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        if _published(self) is not self:
            return _unpickle, (self.__wrapped__, self._threads, blocks_around(self.__wrapped__))
        if self.__module__ != "__main__":
            return self.__qualname__
        # cloudpickle must get the function itself, to send it by value. For pickle, that needs a name that finds it.
        self.__wrapped__.__qualname__ = f"{self.__qualname__}.__wrapped__"
        return _unpickle, (self.__wrapped__, self._threads, blocks_around(self.__wrapped__))


class _Method(functools.partial[Any]):
    def __init__(self, function: Fused[..., Any], instance: object) -> None:
        self.__func__, self.__self__ = function, instance

    def __getattr__(self, name: str) -> Any:
        if name == "explain":
            return functools.partial(self.__func__.explain, self.__self__)
        return getattr(self._as_method(), name)

    def _as_method(self) -> types.MethodType:
        return types.MethodType(self.func, self.args[0])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Method) and self._as_method() == other._as_method()

    def __hash__(self) -> int:
        return hash(self._as_method())

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self.__self__, self.__name__)


def _published(function: Any) -> object:
    """What the function's name refers to."""
    try:
        return operator.attrgetter(function.__qualname__.removesuffix(".__wrapped__"))(sys.modules[function.__module__])
    except (AttributeError, KeyError):
        return None


def _unpickle(function: Callable[..., Any], threads: int | None, blocks: tuple[Block, ...] = ()) -> Fused[..., Any]:
    receive(blocks)
    existing = _published(function)
    if isinstance(existing, Fused) and existing.__wrapped__ is function and existing._threads == threads:
        return existing
    return Fused(function, threads)


_unpickle.__module__ = "pyws"


@overload
def fused(function: Callable[Parameters, Result], /, *, threads: int | None = None) -> Fused[Parameters, Result]: ...


@overload
def fused(*, threads: int | None = None) -> Callable[[Callable[Parameters, Result]], Fused[Parameters, Result]]: ...


def fused(function: Any = None, /, *, threads: int | None = None) -> Any:
    """Run a NumPy function's chains of operations tile by tile, in the CPU's cache and on all cores.

    Only time and memory change: the results are NumPy's, bit for bit. Calls are followed into other Python code.
    The result has a method ``explain(*args)``, which calls it and tells what was fused.

    Parameters
    ----------
    function : callable
        Any function or method. Generators and coroutines run unfused.
    threads : int, optional
        By default, at each call: threadpoolctl's limit, `OMP_NUM_THREADS`, or the CPUs that the process may use.

    Raises
    ------
    ConfigurationError
        If `threads` is not a positive integer.

    Examples
    --------
    >>> @pyws.fused
    ... def distance(a, b):
    ...     return np.sqrt(((a - b) ** 2).sum(axis=1))
    """
    if threads is not None:
        if isinstance(threads, bool) or not hasattr(threads, "__index__") or threads < 1:
            raise ConfigurationError(f"threads must be a positive integer or None, not {threads!r}")
        threads = min(operator.index(threads), 1 << 16)
    if function is None:
        return functools.partial(fused, threads=threads)
    if isinstance(function, staticmethod | classmethod):
        return type(function)(fused(function.__func__, threads=threads))
    if not callable(function):
        raise TypeError(f"pyws.fused decorates a function, not a {type(function).__name__}; write threads=... by name")
    return Fused(function, threads) if _can_fuse(function) else _unfused(function)


def _unfused(function: Any) -> Any:
    """The function itself, so that `inspect` and asyncio still know its kind."""
    if isinstance(function, types.FunctionType):
        function.explain = lambda *args, **kwargs: f"{function.__name__}: generators and coroutines run unfused"  # type: ignore[attr-defined]
    return function
