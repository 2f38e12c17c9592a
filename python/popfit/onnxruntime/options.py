"""The options of a session and of a run."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NoReturn

from popfit.onnxruntime import errors
from popfit.onnxruntime.environment import session_seed
from popfit.options import Options

_OWN_KEYS = ("budget", "max_memory", "simd", "cache_bytes")


class GraphOptimizationLevel(IntEnum):
    """popfit optimises the same at every level."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    """popfit runs one step at a time in either."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    """popfit always orders the steps for the least memory."""

    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def _unsupported(what: str) -> NoReturn:
    raise errors.NotImplemented(f"popfit has no {what}, and the results would differ without them")


@dataclass(slots=True, eq=False)
class SessionOptions:
    """Only `intra_op_num_threads`, `optimized_model_filepath` and popfit's own config entries have an effect."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    _entries: dict[str, str] = field(default_factory=dict, repr=False)
    _dims: dict[str, int] = field(default_factory=dict, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        """The keys "popfit.budget", "popfit.max_memory", "popfit.simd" and "popfit.cache_bytes" set those options."""
        if key.startswith("popfit.") and key.removeprefix("popfit.") not in _OWN_KEYS:
            raise errors.InvalidArgument(f"there is no entry {key!r}; popfit's are {_OWN_KEYS}")
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        """An entry that was added."""
        if key not in self._entries:
            raise RuntimeError(f"the session options have no entry {key!r}")
        return self._entries[key]

    def add_free_dimension_override_by_name(self, name: str, value: int) -> None:
        """Has `get_inputs` and `get_outputs` give this length for the name. A session finds the lengths out anyway."""
        self._dims[name] = value

    def add_free_dimension_override_by_denotation(self, denotation: str, value: int) -> None:
        """It has no effect."""

    def has_providers(self) -> bool:
        """None can be added."""
        return False

    def add_initializer(self, name: str, value: object) -> NoReturn:
        """Not supported."""
        _unsupported("initializers that replace a model's")

    def add_external_initializers(self, *_: object) -> NoReturn:
        """Not supported."""
        _unsupported("initializers from outside a model's files")

    add_external_initializers_from_files_in_memory = add_external_initializers

    def register_custom_ops_library(self, path: str) -> NoReturn:
        """Not supported."""
        _unsupported("libraries of custom ops")

    def _own(self, model_has_seeds: bool) -> Options:
        own: Any = {key: self._entries.get(f"popfit.{key}") for key in _OWN_KEYS}
        threads = min(self.intra_op_num_threads, 1024) if self.intra_op_num_threads > 0 else None
        return Options(**own) | Options(threads=threads, seed=session_seed(model_has_seeds))


@dataclass(slots=True, eq=False)
class RunOptions:
    """Only `terminate` has an effect: it refuses the runs that have not begun, and the results of those that have."""

    terminate: bool = False
    only_execute_path_to_fetches: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict, repr=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        """It has no effect."""
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        """An entry that was added."""
        if key not in self._entries:
            raise RuntimeError(f"the run options have no entry {key!r}")
        return self._entries[key]

    def add_active_adapter(self, adapter: object) -> NoReturn:
        """Not supported."""
        _unsupported("adapters that are chosen for each run")
