"""The copy of a function does what the function does, and shows what it shows."""

import ast
import gc
import inspect
import linecache
import sys

import numpy as np
import pytest

import pyws
from tests.fusion.comparing import assert_same, check, defined, logged, operations_in

PRELUDE = """
log = []

def said(value):
    log.append(value if isinstance(value, (int, str)) else type(value).__name__)
    return value

class Spy:
    # Every way in which syntax can run code. Each looks at an array that has just been written.
    def __init__(self, array): self.array = array
    look = eval("lambda self, result: (log.append(float(self.array[0])), result)[1]")
    def __bool__(self): return self.look(True)
    def __hash__(self): return self.look(1)
    def __iter__(self): return self.look(iter("ab"))
    def __index__(self): return self.look(0)
    def __format__(self, _): return self.look("")
    def __getattr__(self, name): return self.look(1)
    def __getitem__(self, key): return self.look(1)
    def __setitem__(self, key, value): self.look(None)
    def __contains__(self, item): return self.look(True)
    def __lt__(self, other): return self.look(True)
    def __radd__(self, other): return self.look(1)
    def __len__(self): return self.look(1)
    def __enter__(self): return self.look(None)
    def __exit__(self, *_): return self.look(True)
    def keys(self): return self.look([])

class Base:
    def scaled(self, a): return a * 2

class Derived(Base):
    __factor = 3
    def scaled(self, a):
        __local = super().scaled(a) * self.__factor
        self.__factor += 1
        return __local + self._Derived__factor
"""
SNIPPETS = [
    *(
        "if spy: pass",
        "r = not spy",
        "r = spy and 1",
        "r = 1 if spy or spy else 2",
        "r = {spy: 1}[spy]",
        "r = len({spy})",
    ),
    *("r = [*spy]", "r, s = spy", "(r, s), t = spy, 1", "r = [k for k in spy]", "r = len({spy: 1 for k in 'a'})"),
    *("r = [5][spy]", "r = a[spy]", "r = a[spy:][0]", "r = f'{spy}'", "r = spy.missing", "r = spy[0]", "spy[0] += 1"),
    *("r = 1 in spy", "r = 2 > spy", "r = 1 < 2 > spy", "r = 1 + spy", "r = len(spy)", "r = list(zip(spy, 'c'))"),
    *("r = dict(**spy)", "r = max(*spy)", "r = hasattr(spy, 'other')", "r = range(spy)", "assert spy", "r = [1] * spy"),
    *("r = sum([a, a * 2, spy, 1])", "r = sum(each for each in (a * 2, a, spy))", "r = sum(a * k for k in ())"),
    *("r = sum(a.__iadd__(1) for k in range(3))", "r = sum((a * 2, 1, 0.5, a))", "r = sum(0.1 for k in range(10))"),
    "r = [sorted(locals()) for k in range(2)]",
    "with spy:\n    a += 1\n    raise KeyError",
    "for k in spy:\n    a += 1",
    "for k, (m, n) in enumerate([spy]):\n    a += 1",
    "while spy:\n    a += 1\n    break",
    "r = [said(1), said(2)][said(0)] + said(3) * said(4)",
    "r = {}\nr[said('key')] = said('value')\nr[said('key')] += said('more')",
    "said(a)[said(0) : said(9999)] += said(2)",
    "r = said(max)(said(1), *[said(2)], key=said(abs), **{said('default')[:0] + 'key'[:0]: 1} if 0 else {})",
    "r = Derived().scaled(a)",
    "t = a * 2\nr = type(t) is np.ndarray, isinstance(t, np.ndarray), id(t) == id(np.asarray(t)), t.__class__, t.base",
    "t = a * 2\nu = t[1:]\nv = u[1:]\nt.flags.writeable = False\nr = v.base is t, u.flags.writeable, t.flags.owndata",
    "match a * 2:\n    case np.ndarray(ndim=1):\n        r = 1\n    case _:\n        r = 2",
    "match np.stack([a, a]):\n    case [_, _]:\n        r = 1\n    case _:\n        r = 2",
    "t = a * 2\nu = t + 1\nr = {name: type(value).__name__ for name, value in locals().items()}",
    "t = a * 2\nu = t + 1\nr = read_by_name('t')",
    "t = a * 2\naddress = t.ctypes.data\nu = a * 3\nr = (ctypes.c_double * 9).from_address(address)[:]",
    "t = a * 2\nget = lambda: t\nu = t + 1\nr = get()",
    "r = [(t := a * k) for k in range(3)], t",
    "t = a * 2\ntry:\n    t = t + a[1:]\nexcept ValueError:\n    r = t",
    "t = a * 2\nfor k in range(3):\n    if k == 2:\n        r = t\n        break\n    t = t + 1\nelse:\n    r = 0",
    "for k in range(2):\n    global late\n    late = a * k\nelse:\n    r = late",
    "k = 0\nwhile k < 3:\n    k += 1\n    if k == 2:\n        continue\n    a += k\nelse:\n    r = k",
    "def inner():\n    nonlocal a\n    a = a * 2\ninner()\nr = a",
    "t = a * 2\ndel t\nr = [name for name in dir()]",
]


def read_by_name(name):
    return sys._getframe(1).f_locals[name] + 0


@pytest.mark.parametrize("snippet", SNIPPETS)
def test_effects_and_their_order_are_the_same(x, snippet):
    lines = ["r = None", "a += 1", *snippet.splitlines(), "a += 1", "return r"]
    source = PRELUDE + "def work(a, spy):\n" + "".join(f"    {line}\n" for line in lines)
    outcomes = []
    for call in (lambda function, *arguments: (function(*arguments), True), logged):
        namespace, a = defined(source, read_by_name=read_by_name, ctypes=__import__("ctypes")), x.copy()
        result, runs = call(namespace["work"], a, namespace["Spy"](a))
        outcomes.append([result, a, namespace["log"]])
    assert_same(*outcomes)
    assert runs


def test_a_dead_intermediate_is_not_stored_and_using_it_is_an_error(x):
    def work(a):
        hidden = a * 2
        return spy(hidden + 1)

    spy = eval("lambda result: sys._getframe(1).f_locals['hidden'].sum()")
    with pytest.raises(RuntimeError, match="has not computed this array"):
        pyws.fused(work)(x)


def test_a_debugger_gets_real_arrays_at_every_line(x):
    def work(a):
        doubled = a * 2
        return doubled + 1

    def trace(frame, event, _):
        if frame.f_code.co_name == "work":
            seen.update(map(type, frame.f_locals.values()))
            return trace

    seen, former, fused = set(), sys.gettrace(), pyws.fused(work)
    sys.settrace(trace)
    try:
        fused(x)
    finally:
        sys.settrace(former)
    assert seen == {np.ndarray}


def test_source_that_has_changed_is_not_used(x):
    work = defined("def work(a):\n    return a * 2 + 7\n")["work"]
    linecache.cache[work.__code__.co_filename][2][1] = "    return a * 3 + 7\n"
    assert not check(work, x) and "does not match" in pyws.fused(work).explain(x)


@pytest.mark.parametrize("in_one_unit", [True, False])
def test_it_does_not_matter_where_a_module_was_imported(x, in_one_unit):
    """IPython compiles statement by statement."""
    source = "import numpy\ndef work(a):\n    return numpy.sqrt(abs(a)) * 2\n"
    namespace = defined(source)
    if not in_one_unit:
        filename = namespace["work"].__code__.co_filename
        exec(compile(ast.Module(ast.parse(source).body[1:], []), filename, "exec"), namespace)
    assert operations_in(check(namespace["work"], x)) == ["absolute", "sqrt", "multiply"]


def test_a_function_is_known_by_identity(x):
    assert check(defined("def work(a):\n    return abs(a + 1)\n", abs=np.negative)["work"], x)


def test_the_stack_is_as_deep_and_has_the_same_names(x):
    def helper(a):
        return a * 2, [(frame.function, frame.lineno) for frame in inspect.stack(0)[:2]]

    def work(a):
        return helper(a + 1)

    assert check(work, x)


def test_a_loop_changes_between_its_bodies_without_losing_an_item(x):
    def work(a):
        total = 0
        for k in range(200_000):
            total += k
            if k % 50_000 == 0:
                a = a * 0.5 + total
        else:
            total += 1
        while total > 19_999_800_000:
            total -= 1
        return a, total, k

    pyws._fusion.gates.open_all_gates(False)
    assert_same(pyws.fused(work)(x), work(x))


def test_a_long_comprehension_changes_between_its_parts_without_losing_an_item(x):
    def work(a):
        items = [(k, j, runs_as_copy(), a * k if k == 9 else 0) for k in range(30_000) if k % 3 == 0 for j in (1, 2)]
        return [(k, j, last) for k, j, _, last in items], {k: -k for k in range(30_000)}, [each[2] for each in items]

    def runs_as_copy():
        return sys._getframe().f_code is not original

    original = runs_as_copy.__code__
    pyws._fusion.gates.open_all_gates(False)
    *ours, were_rewritten = pyws.fused(work)(x)
    assert_same(ours, list(work(x)[:2]))
    assert not all(were_rewritten)


def test_sum_records_nothing_while_its_generator_runs_as_the_original(x):
    def work(a):
        return sum(a.__iadd__(1) for k in range(30_000) if k % 1000 == 999)

    pyws._fusion.gates.open_all_gates(False)
    assert_same(pyws.fused(work)(x.copy()), work(x.copy()))


@pytest.mark.parametrize(
    "work", [lambda a: sum(a[k : k - 3] for k in range(3)) * 2, lambda a: sum([a[:-3], a[1:-2], a[2:-1]]) * 2]
)
def test_pythons_sum_of_arrays_joins_the_pass(x, work):
    (run,) = check(work, x)
    assert operations_in([run]) == ["add", "add", "add", "multiply"]


@pytest.mark.parametrize(
    "work",
    [
        lambda a, b: sum(each for each in (a.T * 2, b, a.T)),
        lambda a, b: sum([b * 2, a.T, b]),
        lambda a, b: sum(each * k for each, k in ((b.astype("f4"), 2), (a.T, 3))),
        lambda a, b: a.T * 2 + b,
        lambda a, b: b + a.T * 2,
        lambda a, b: (a.T * 2 + b).sum(axis=1),
        lambda a, b: [z * np.conj(w) for z, w in [(a + 1j * b, b + 1j * a[::-1])]],
        lambda a, b: (0.3 + 0.7j) * (a + 1j * b),
        lambda a, b: [t + b for t in [a.T * 2]],
    ],
)
def test_numpys_reuse_of_temporaries_has_the_same_effects(grid, work):
    assert check(work, grid, grid[::-1].copy())


def test_a_parse_in_the_middle_of_ours_does_no_harm(x):
    work = defined("def work(a):\n" + "    a = a * 2 + 1\n" * 200 + "    return a\n")["work"]
    intrusions = []

    def intrude(phase, _):
        if sys._getframe(1).f_code is ast.parse.__code__ and len(intrusions) < 5:
            intrusions.append(ast.parse("0"))

    gc.callbacks.append(intrude)
    try:
        assert check(work, x)
    finally:
        gc.callbacks.remove(intrude)
    assert intrusions or sys.version_info >= (3, 12)  # which collects only between instructions
