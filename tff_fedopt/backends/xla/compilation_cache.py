"""Keeps compiled programs between runs."""

import jax

from tff_fedopt.support import files


def enable() -> None:
    if not jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        jax.config.update("jax_compilation_cache_dir", str(files.default_cache() / "xla"))
