"""What every binary does around its work: a quiet start, and errors without tracebacks."""

import errno
import logging
import os
import signal
import sys
from collections.abc import Callable, Sequence

from tff_fedopt.errors import DivergedError, InputError
from tff_fedopt.experiment.interrupts import interrupt

_DISK_ADVICE = {
    **dict.fromkeys(
        [errno.ENOSPC, errno.EDQUOT, errno.EFBIG],
        ". Make room, and run the same command again to continue from the last checkpoint.",
    ),
    errno.EROFS: ". Outputs go to --root_output_dir, and decoded data to --cache_dir.",
}


def run_binary(main: Callable[[Sequence[str]], None]) -> None:
    """Calls `main(arguments)`, which parses its own flags. Exits 2 on bad input, 3 if diverged."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    logging.basicConfig(format="%(message)s")
    signal.signal(signal.SIGTERM, interrupt)
    try:
        main(sys.argv[1:])
    except KeyboardInterrupt as stop:
        print("Interrupted. Run the same command again to continue.", file=sys.stderr)
        sys.exit(128 + getattr(stop, "signal_number", signal.SIGINT))
    except MemoryError as error:
        sys.exit(f"error: Out of memory. {error}")
    except (InputError, DivergedError, OSError, ModuleNotFoundError) as error:
        advice = _DISK_ADVICE.get(getattr(error, "errno", 0), "")
        if advice:  # an archive that was being written fails once more when it is collected
            sys.unraisablehook = lambda _: None
        print(f"error: {error}{advice}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 3 if type(error) is DivergedError else 1)
