"""Holds the estimators' compiled programs, and bounds the memory mappings that they use.

XLA maps a few memory regions for each CPU kernel, so one program holds up to hundreds. Linux limits
the mappings of a process, to 65,530 by default, and XLA aborts when it reaches the limit.

JAX's caches hold a jitted function weakly. So dropping the function releases its programs, with
those that eager `vmap` and `grad` derived from it, and leaves the user's own programs cached.
"""

import gc
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

# The estimators' programs are released at this many mappings, which is half of Linux's default.
MAPPING_BUDGET = 32_768
# If other code holds most of the budget, this much growth separates two releases, so that a small
# set of programs is not compiled repeatedly.
MIN_MAPPING_GROWTH = 4096
# If this fraction of the system's limit remains in use after a release, all of JAX's caches are
# cleared, since the alternative is an abort.
CRITICAL_FRACTION = 0.75
# Counting the mappings takes milliseconds, so it is done once per this many compilations.
COMPILATIONS_PER_CHECK = 4
COMPILATION_EVENT = "/jax/core/compile/backend_compile_duration"


def count_mappings() -> int:
    """The number of memory mappings of this process, on Linux."""
    return Path("/proc/self/maps").read_bytes().count(b"\n")


def read_mapping_limit() -> int:
    """The number of memory mappings that Linux allows a process."""
    return int(Path("/proc/sys/vm/max_map_count").read_text())


class ProgramCache:
    """The jitted functions of all estimators, each built on first use.

    It is thread-safe: a call in progress holds its own reference to its function.
    """

    def __init__(self) -> None:
        self._functions: dict[Callable[[], Any], Any] = {}
        self._lock = threading.Lock()
        self._is_listening = False
        self._num_unchecked_compilations = 0
        self._mappings_after_release = 0

    def get_function[F](self, build_function: Callable[[], F]) -> F:
        """The cached result of `build_function`, which returns a jitted function."""
        function = self._functions.get(build_function)
        if function is None:
            function = self._functions.setdefault(build_function, build_function())
            self._start_listening()
        return function

    def _start_listening(self) -> None:
        # Counting traces would miss compilations: `vmap` compiles one trace for each batch size.
        with self._lock:
            if sys.platform == "linux" and not self._is_listening:
                jax.monitoring.register_event_duration_secs_listener(self._record_event)
                self._is_listening = True

    def _record_event(self, event: str, duration_secs: float, **_: Any) -> None:
        if event == COMPILATION_EVENT:
            self._num_unchecked_compilations += 1

    def enforce_budget(self) -> None:
        """Release the programs if recent compilations took the process over `MAPPING_BUDGET`."""
        if self._num_unchecked_compilations < COMPILATIONS_PER_CHECK:
            return
        with self._lock:
            self._num_unchecked_compilations = 0
            num_mappings = count_mappings()
            self._mappings_after_release = min(self._mappings_after_release, num_mappings)
            if num_mappings < max(
                MAPPING_BUDGET, self._mappings_after_release + MIN_MAPPING_GROWTH
            ):
                return
            self._functions.clear()
            # A jitted function is part of a reference cycle.
            gc.collect()
            if count_mappings() > CRITICAL_FRACTION * read_mapping_limit():
                jax.clear_caches()
                gc.collect()
            self._mappings_after_release = count_mappings()


PROGRAM_CACHE = ProgramCache()
