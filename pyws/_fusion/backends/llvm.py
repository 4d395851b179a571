"""All use of llvmlite. Numba may share it, so nothing here changes LLVM's global options or uses its global context."""

from typing import Any

from pyws._fusion.numpy_core import multiarray


class Engine:
    """Owns machine code, which is freed with it."""

    def __init__(self, binding: Any, text: str, machine: Any) -> None:
        self._context = binding.create_context()
        module = binding.parse_assembly(text, self._context)
        module.verify()
        self._engine = binding.create_mcjit_compiler(module, machine)
        self._engine.finalize_object()

    def address_of(self, name: str) -> int:
        return int(self._engine.get_function_address(name))

    def __del__(self) -> None:
        if hasattr(self, "_engine"):
            self._engine.close()  # before its context goes


def _host(binding: Any) -> tuple[str, str]:
    """This CPU, with no wider vectors than NumPy itself may use."""
    try:
        features = dict(binding.get_host_cpu_features())
    except RuntimeError:  # LLVM cannot tell on some systems
        features = {}
    numpys_features = multiarray.__cpu_features__
    has_avx2 = numpys_features.get("AVX2") and numpys_features.get("X86_V3", True)
    has_avx512 = has_avx2 and numpys_features.get("AVX512_SKX") and numpys_features.get("X86_V4", True)
    for name in features:
        if name.startswith("avx") and not (has_avx512 if name.startswith(("avx512", "avx10")) else has_avx2):
            features[name] = False
    flags = sorted(("-+"[is_there], name) for name, is_there in features.items())  # what is taken away comes last
    return binding.get_host_cpu_name(), ",".join(sign + name for sign, name in flags)


class Target:
    def __init__(self, cpu: tuple[str, str] | None) -> None:
        from llvmlite import binding  # slow to load, and optional

        self._binding = binding
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        self._triple = binding.get_process_triple()
        self._name, self._features = cpu or _host(binding)
        features = self._features.split(",")
        self.vector_bytes = 64 if "+avx512vl" in features else 32 if "+avx2" in features else 16
        self.rounds = "+sse4.1" in features or not self._triple.startswith("x86")
        self.pointer = "ptr" if binding.llvm_version_info[0] >= 15 else "*"

    def _machine(self) -> Any:
        target = self._binding.Target.from_triple(self._triple)
        return target.create_target_machine(self._name, self._features, opt=2, jit=True)

    def _module(self, functions: str) -> str:
        bits = 8 * self.vector_bytes
        attributes = f'nounwind "prefer-vector-width"="{bits}" "min-legal-vector-width"="{bits}"'
        return f'target triple = "{self._triple}"\n{functions}\nattributes #0 = {{ {attributes} }}\n'

    def compile(self, functions: str) -> Engine:
        return Engine(self._binding, self._module(functions), self._machine())

    def assembly(self, functions: str) -> str:
        return str(self._machine().emit_assembly(self._binding.parse_assembly(self._module(functions))))
