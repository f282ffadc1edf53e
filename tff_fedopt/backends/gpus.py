"""Which GPUs this process may use."""

import importlib.util
import logging
import os
import shutil
import subprocess
from typing import Any


def usable() -> list[str]:
    """Their names for CUDA_VISIBLE_DEVICES. Asking JAX would take their memory."""
    if not importlib.util.find_spec("jax_plugins"):
        return []
    if (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [name for name in chosen.split(",") if name not in ("", "-1")]
    if not shutil.which("nvidia-smi"):
        return []
    listing = subprocess.run(
        ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"], capture_output=True, text=True
    )
    return [] if listing.returncode else listing.stdout.split()


def jax_devices() -> list[Any]:
    import jax

    from tff_fedopt.support.internals import of_jax

    if not usable():  # as on a login node, where JAX's CUDA plugin logs a traceback
        logging.getLogger(of_jax.BACKEND_LOGGER).setLevel(logging.CRITICAL)
    return jax.local_devices()
