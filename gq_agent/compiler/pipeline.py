"""numba's compiler, with the work left out that pieces do not need. That saves about a quarter of a first run.

This file and `cache.py` hold all that replaces private parts of numba.
"""

import hashlib
from types import SimpleNamespace

import numba
from numba.core import codegen, compiler, itanium_mangler

from gq_agent.support.aliases import Native
from gq_agent.support.fingerprint import is_ours

IS_CONSTANT = "llvm.is.constant.i1"
_NEEDLESS_PASSES = {"with_lifting", "nopython_rewrites", "find_literally", "literal_unroll", "LiteralPropagation"}
_PASSES_FOR_USERS = {"inline_closure_likes", "inline_inlinables"}  # our own code has no inner function
_PASSES_FOR_RUNTIME = {"ir_legalization"}  # it frees variables, which only code that counts references has to do


def require(found: object, *names: str) -> None:
    """A private name that numba had dropped would otherwise be overridden to no effect, and without a word."""
    for name in names:
        if name not in (found if isinstance(found, set) else dir(found)):
            raise ImportError(f"gq-agent needs a numba that has {name}, and {numba.__version__} does not")


require(codegen.JITCodeLibrary, "_optimize_functions", "_optimize_final_module", "_get_module_for_linking")


class _PieceLibrary(codegen.JITCodeLibrary):
    """A piece never runs alone, so it is not linked, optimised or turned into machine code until its kernel is."""

    codegen = SimpleNamespace(set_env=lambda name, environment: None)

    def _optimize_functions(self, module: Native) -> None:
        pass

    def finalize(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0

    def _used(self, found: dict[Native, None]) -> dict[Native, None]:
        for library in self._linking_libraries:
            if library not in found:
                found[library] = None
                if isinstance(library, _PieceLibrary):
                    library._used(found)
        return found

    def _get_module_for_linking(self) -> Native:
        alone = codegen.JITCodeLibrary._get_module_for_linking
        whole = self._final_module.clone()
        for library in self._used({}):
            whole.link_in(alone(library), preserve=True)
        for function in whole.functions:
            if not function.is_declaration:
                function.linkage = "linkonce_odr"
        return whole


class _KernelLibrary(codegen.JITCodeLibrary):
    def _optimize_functions(self, module: Native) -> None:
        pass  # it is optimised with its pieces

    def _optimize_final_module(self) -> None:
        module = self._final_module
        if any(function.name == IS_CONSTANT for function in module.functions):
            # This question is settled once and for all, so the code gets an extra round of simplifying before it.
            inlining, builder = self._codegen._module_pass_manager(opt=0)
            inlining.run(module, builder)
            super()._optimize_functions(module)
        super()._optimize_final_module()


def _symbol(name: str, argument_types: Native, abi_tags: Native = (), uid: int | None = None) -> str:
    """numba's own spells out every type, which for our records runs to kilobytes at each call."""
    digest = hashlib.sha256(repr((argument_types, abi_tags)).encode()).hexdigest()[:12]
    return itanium_mangler.mangle(f"{name}_{digest}", (), uid=uid)


class Pipeline(compiler.Compiler):
    def define_pipelines(self) -> Native:
        kind = _PieceLibrary if self.state.flags.no_cpython_wrapper else _KernelLibrary
        self.state.library = kind(self.state.targetctx.codegen(), "gq_agent")
        self.state.library.enable_object_caching()
        self.state.targetctx = self.state.targetctx.subtarget(mangler=_symbol)
        (pipeline,) = super().define_pipelines()
        skipped = set(_NEEDLESS_PASSES)
        if not self.state.flags.nrt:
            skipped |= _PASSES_FOR_RUNTIME
        if is_ours(self.state.func_id.func):
            skipped |= _PASSES_FOR_USERS
        require(pipeline, "_finalized")
        require({each.name() for each, _ in pipeline.passes}, *skipped)
        pipeline.passes = [(each, title) for each, title in pipeline.passes if each.name() not in skipped]
        pipeline._finalized = True
        return [pipeline]
