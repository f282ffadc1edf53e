"""The options that describe a run, whatever its algorithm and task."""

from tff_fedopt.support import checks
from tff_fedopt.support.options import Option, added_later, counting, operational

COHORT_OPTIONS = [
    Option("seed", int, 0, "Decides everything random.", checks.seed),
    Option("client_datasets_random_seed", int, None, "Overrides --seed for cohorts.", checks.seed),
    Option("clients_per_round", int, 10, "The size of each round's cohort.", counting),
    Option("sampling", ("uniform", "size", "poisson"), "uniform", "How the cohort is drawn."),
    Option("client_dropout", float, 0.0, "The chance that one fails to report.", checks.below_one),
    Option("availability_groups", int, 1, "Groups of clients that take turns.", counting),
    Option("rounds_per_turn", int, 1, "How long each group is available.", counting),
    Option("client_batch_size", int, 20, "Examples in a local step.", counting),
    Option("client_epochs_per_round", int, 1, "Passes over a client's data.", counting),
    Option("client_max_epochs", int, None, "Draw each client's epochs, up to this.", counting),
    Option("client_max_steps", int, None, "Stop a client after this many steps.", counting),
    Option("max_elements_per_client", int, None, "Train on a client's first examples.", counting),
    Option("straggler_fraction", float, 0.0, "Of a cohort: they do fewer epochs.", checks.fraction),
    Option("drop_stragglers", bool, False, "Discard the stragglers' work."),
    Option("centralised", bool, False, "Pool the data; a round is a cohort's worth of examples."),
    Option("initial_weights", str, None, "A saved Keras model whose weights to start from."),
    *added_later(
        Option("patience", int, None, "Stop after so many validations without a gain.", counting)
    ),
]

RUN_OPTIONS = operational(
    Option("total_rounds", int, 200, "Raise it to extend a finished run.", counting),
    Option("rounds_per_eval", int, 10, "Rounds between validations.", counting),
    Option("rounds_per_checkpoint", int, 50, "Rounds between checkpoints.", counting),
    Option("num_validation_examples", int, None, "Validate on about this many.", counting),
    Option("per_client_metrics", bool, False, "Also write each client's metrics."),
    Option("root_output_dir", str, "runs", "Holds checkpoints/, logdir/ and results/."),
    Option("experiment_name", str, None, "By default TASK_ALGORITHM.", checks.file_name),
    Option(
        "backend", ("auto", "threads", "xla", "stock"), "auto", "auto is xla if there is a GPU."
    ),
    Option("threads", int, None, "Clients trained at once; by default, the cores.", counting),
)

CLUSTER_OPTIONS = operational(
    Option("scheduler", str, None, "A Dask scheduler, whose workers share each round's clients."),
    Option("workers", int, None, "Or as many workers on this machine.", counting),
)
