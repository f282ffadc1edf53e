"""What the tasks of "Adaptive Federated Optimization" (Reddi et al., 2021) share."""

from pathlib import Path
from typing import Any

from tff_fedopt.data import official
from tff_fedopt.data.clients import Clients
from tff_fedopt.support import files
from tff_fedopt.support.options import Option, Settings, operational
from tff_fedopt.tasks.task import Presets, rates

FILE_OPTIONS = operational(
    Option("data_dir", str, "~/.tff", "Holds TFF's official files; they are fetched if absent."),
    Option("data_url", str, official.URL, "Where to fetch them from."),
    Option("cache_dir", str, None, "For decoded data; by default ~/.cache/tff_fedopt."),
)
STACKOVERFLOW: dict[str, Any] = {
    "total_rounds": 1500,
    "max_elements_per_client": 1000,
    "num_validation_examples": 10_000,
}


def official_files(settings: Settings) -> official.OfficialFiles:
    data_dir, cache_dir = Path(settings.data_dir), Path(settings.cache_dir or files.default_cache())
    return official.OfficialFiles(data_dir.expanduser(), cache_dir.expanduser(), settings.data_url)


def data_note(name: str, train: Clients, official_clients: int) -> str:
    if len(train) == official_clients:
        return name
    return (
        f"stand-in for {name} ({len(train):,} training clients, not {official_clients:,}); results "
        "cannot be compared with published ones"
    )


def emnist_note(train: Clients, only_digits: bool) -> str:
    return data_note("federated EMNIST", train, 3383 if only_digits else 3400)


def stackoverflow_note(train: Clients) -> str:
    return data_note("Stack Overflow", train, 342_477)


def presets(
    common: dict[str, Any],
    *,
    adagrad: tuple[float, float, float],
    adam_and_yogi: tuple[float, float, float],
    avgm: tuple[float, float],
    avg: tuple[float, float],
) -> Presets:
    """From the paper's table: log10 of the client rate, the server rate and epsilon.

    The rates were tuned with Keras's form of the optimizers.
    """

    def adaptive(name: str, client: float, server: float, epsilon: float) -> dict[str, Any]:
        form = {f"server_{name}_epsilon": 10.0**epsilon, f"server_{name}_form": "keras"}
        return rates(10.0**client, 10.0**server, **form)

    return {
        "all": {"rounds_per_eval": 100} | common,
        "fedavg": rates(10.0 ** avg[0], 10.0 ** avg[1]),
        "fedavgm": rates(10.0 ** avgm[0], 10.0 ** avgm[1]),
        "fedadam": adaptive("adam", *adam_and_yogi),
        "fedyogi": adaptive("yogi", *adam_and_yogi),
        "fedadagrad": adaptive("adagrad", *adagrad),
    }
