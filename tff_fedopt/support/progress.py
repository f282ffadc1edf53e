"""Progress bars that suit a terminal, a notebook and a log file."""

import sys
from typing import Any, TextIO

import tqdm


def stream() -> TextIO:
    """For progress and notices. A notebook paints its standard error red."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return sys.stdout if hasattr(shell, "kernel") else sys.stderr


def bar(**options: Any) -> tqdm.tqdm:
    redraws = stream() is sys.stdout or stream().isatty()
    return tqdm.tqdm(file=stream(), mininterval=0.2 if redraws else 10, **options)
