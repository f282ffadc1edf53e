"""What every binary does around its work: a quiet start, and errors without tracebacks."""

import logging
import os
import signal
import sys
from collections.abc import Callable, Sequence

from tff_fedopt.errors import DivergedError, InputError


def run_binary(main: Callable[[Sequence[str]], None]) -> None:
    """Calls `main(arguments)`, which parses its own flags. Exits 2 on bad input, 3 if diverged.

    Not `absl.app.run`: TensorFlow 2.14, if first imported inside that, breaks Keras's layers.
    """
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    logging.basicConfig(format="%(message)s")
    try:
        main(sys.argv[1:])
    except KeyboardInterrupt as stop:
        print("Interrupted. Run the same command again to continue.", file=sys.stderr)
        sys.exit(128 + getattr(stop, "signal_number", signal.SIGINT))
    except (InputError, DivergedError, OSError, ModuleNotFoundError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit({InputError: 2, DivergedError: 3}.get(type(error), 1))
