"""Export an experiment, to train on a host that has only JAX and NumPy.

It takes the flags of `train`. Copy the folder there and run `python FOLDER/run.py`.
"""

from collections.abc import Sequence
from pathlib import Path

from tff_fedopt.experiment.settings import flags, resolve
from tff_fedopt.support.installation import import_tff
from tff_fedopt.support.options import Option, counting

_BUNDLE = Option("bundle", str, "runs/bundles/EXPERIMENT_NAME", "The folder to make.")
_CHUNK = Option("chunk_size", int, 64, "Clients at once; lower it if memory runs out.", counting)
OPTIONS = [
    _BUNDLE,
    _CHUNK,
    *(
        o
        for o in resolve.OPTIONS.values()
        if o.name not in ("backend", "threads", "scheduler", "workers")
    ),
]


def main(arguments: Sequence[str]) -> None:
    given = flags.parse_only_flags(OPTIONS, arguments)
    folder, chunk_size = given.pop("bundle", None), flags.take([_CHUNK], given)["chunk_size"]
    settings = resolve.resolve(given)
    path = Path(
        folder or _BUNDLE.default.replace("EXPERIMENT_NAME", settings.experiment_name)
    ).expanduser()
    import_tff()
    from tff_fedopt.bundle.export import export

    export(settings, path, chunk_size)
    print(f"Exported. Train with: python {path / 'run.py'}")
