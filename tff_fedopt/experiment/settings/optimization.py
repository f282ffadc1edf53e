"""The options that describe an algorithm."""

from tff_fedopt.support import checks
from tff_fedopt.support.options import Option, counting, only, when

SERVER_PARTS = {
    "fedavg": "sgd",
    "fedavgm": "sgd",
    "fedadam": "adam",
    "fedyogi": "yogi",
    "fedadagrad": "adagrad",
}
"""The algorithms that are a choice of server optimizer."""
OTHER_PARTS = [
    "fedprox",
    "scaffold",
    "fednova",
    "mime",
    "mimelite",
    "local_correction",
    "joint_correction",
    "feddyn",
    "fedexp",
    "median",
    "trimmed_mean",
]
_OPTIMIZERS = ("sgd", "adam", "yogi", "adagrad")
_DECAYS = ("exp_decay", "inv_lin_decay", "inv_sqrt_decay")


def _adaptive_options(side: str, name: str, betas: dict[str, float]) -> list[Option]:
    prefix = f"{side}_{name}_"
    forms = ("corrected", "keras", "uncorrected")
    return only(
        when(f"{side}_optimizer", name),
        *(
            Option(prefix + b, float, v, "A moment's decay.", checks.below_one)
            for b, v in betas.items()
        ),
        Option(prefix + "epsilon", float, 1e-8, "Added to the root of v.", checks.positive),
        Option(
            prefix + "initial_accumulator_value", float, 0.0, "v at first.", checks.not_negative
        ),
        Option(prefix + "form", forms, "corrected", "Where bias correction and epsilon go."),
    )


def _optimizer_options(side: str, owner: str) -> list[Option]:
    return [
        Option(f"{side}_optimizer", _OPTIMIZERS, "sgd", f"{owner} optimizer."),
        *only(
            when(f"{side}_optimizer", "sgd"),
            Option(f"{side}_sgd_momentum", float, 0.0, "Undampened momentum.", checks.below_one),
            Option(f"{side}_sgd_nesterov", bool, False, "Nesterov's momentum."),
        ),
        *_adaptive_options(side, "adam", {"beta_1": 0.9, "beta_2": 0.999}),
        *only(
            when(f"{side}_optimizer", "adam"),
            Option(f"{side}_adam_amsgrad", bool, False, "Divide by the largest v so far."),
        ),
        *_adaptive_options(side, "yogi", {"beta1": 0.9, "beta2": 0.999}),
        *_adaptive_options(side, "adagrad", {"beta_1": 0.0}),
    ]


def _rate_options(side: str) -> list[Option]:
    schedule = f"{side}_lr_schedule"
    return [
        Option(f"{side}_learning_rate", float, None, f"The {side}'s rate.", checks.positive),
        Option(schedule, ("constant", *_DECAYS, "step_decay"), "constant", "The rate by round."),
        Option(f"{side}_lr_warmup_steps", int, None, "Rounds of linear warm-up.", counting),
        *only(
            when(schedule, *_DECAYS, "step_decay"),
            Option(f"{side}_lr_decay_rate", float, 0.1, "The strength of decay.", checks.positive),
        ),
        *only(
            when(schedule, *_DECAYS),
            Option(f"{side}_lr_decay_steps", int, 100, "Rounds in one unit of decay.", counting),
            Option(f"{side}_lr_staircase", bool, False, "Decay by whole units only."),
        ),
        *only(
            when(schedule, "step_decay"),
            Option(
                f"{side}_lr_boundaries",
                str,
                "100",
                "Rounds after which to decay: 50,75.",
                checks.whole_numbers,
            ),
        ),
    ]


OPTIONS = [
    Option(
        "algorithm",
        str,
        "fedadam",
        f"One of {', '.join([*SERVER_PARTS, *OTHER_PARTS])}; your own FILE.py:FUNCTION; "
        "or several, as in fedadam+scaffold.",
    ),
    *only(
        when("algorithm", "fedprox"),
        Option("proximal_strength", float, 0.01, "FedProx's mu.", checks.not_negative),
        Option(
            "proximal_adaptive", bool, False, "Raise mu when the loss rises; lower it as it falls."
        ),
    ),
    *only(
        when("algorithm", "scaffold"),
        Option("scaffold_option", ("1", "2"), "2", "1 takes an extra pass over the client's data."),
    ),
    *only(
        when("algorithm", "feddyn"),
        Option("feddyn_alpha", float, 0.1, "The strength of its regulariser.", checks.positive),
    ),
    *only(
        when("algorithm", "fedexp"),
        Option("fedexp_epsilon", float, 1e-3, "Bounds its step.", checks.positive),
    ),
    *only(
        when("algorithm", "trimmed_mean"),
        Option("trim_fraction", float, 0.1, "Of a cohort, to drop at each end.", checks.fraction),
    ),
    Option("client_weighting", ("examples", "tokens", "uniform"), "examples", "What counts."),
    *_optimizer_options("client", "The clients'"),
    *_rate_options("client"),
    *_optimizer_options("server", "The server's"),
    *_rate_options("server"),
    *only(when("algorithm", "mime", "mimelite"), *_optimizer_options("mime", "Mime's base")),
    Option("diagnostics", bool, False, "Also measure drift, dissimilarity and step sizes."),
]
