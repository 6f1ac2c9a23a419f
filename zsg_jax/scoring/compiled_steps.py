"""JAX's compilation cache, which spares a rerun its compiling, and must not make one hang.

Only process 0 writes the cache. GPU processes share out the autotuning of each step, so if some
find a step in the cache and others do not, those wait a day for the missing shares.
"""

import contextlib
import uuid

import jax
from jax.experimental.compilation_cache import compilation_cache

from zsg_jax.errors import ZsgError
from zsg_jax.observer import Observer
from zsg_jax.scoring import cluster
from zsg_jax.storage import as_path, cache_folder, is_remote, write_bytes

AUTOTUNING_PLATFORMS = ("gpu",)


def keep_compiled_steps() -> None:
    """A cache that the caller has set up stays as it is."""
    if not _folder():
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        # JAX's call to cuDNN holds an address in this process, which no later run would match.
        jax.config.update("jax_remove_custom_partitioning_ptr_from_cache_key", True)
    if is_remote(_folder()) and jax.default_backend() in AUTOTUNING_PLATFORMS:
        # XLA's own caches would be put in the same folder, and it cannot reach a bucket.
        jax.config.update("jax_persistent_cache_enable_xla_caches", "none")


def drop_unless_shared(observer: Observer) -> None:
    """Every process calls it, before anything else is compiled."""
    if jax.process_count() == 1 or jax.default_backend() not in AUTOTUNING_PLATFORMS:
        return
    keep_compiled_steps()
    was_enabled = jax.config.values["jax_enable_compilation_cache"]
    _enable(False)  # The processes talk through compiled programs too.
    if _is_shared(was_enabled):
        _enable(True)
    elif was_enabled:
        observer.note(
            f"Compiled steps are not kept, as the processes do not all share {_folder()}, and a "
            "rerun would hang. To keep them, point JAX_COMPILATION_CACHE_DIR at shared storage."
        )


def _is_shared(is_enabled: bool) -> bool:
    """Whether all see a file that process 0 has just written, and under the same name, since the
    folder's name is part of each step's key."""
    proposed = as_path(_folder()) / f"shared-{uuid.uuid4().hex}"
    is_seen = False
    if is_enabled and cluster.is_leader():
        with contextlib.suppress(ZsgError):  # Then no process sees it.
            write_bytes(proposed, b"")
    marker = as_path(cluster.from_leader(str(proposed).encode()).decode())
    with contextlib.suppress(ZsgError, OSError):
        is_seen = is_enabled and marker.parent == proposed.parent and marker.exists()
    is_shared = cluster.all_agree(is_seen)
    if is_seen and cluster.is_leader():
        marker.unlink()
    return is_shared


def _folder() -> str:
    return str(jax.config.values["jax_compilation_cache_dir"] or "")


def _enable(is_enabled: bool) -> None:
    jax.config.update("jax_enable_compilation_cache", is_enabled)
    compilation_cache.reset_cache()  # JAX reads that setting only once.
