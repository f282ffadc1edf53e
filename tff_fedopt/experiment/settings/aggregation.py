"""The options that make the mean robust, small or private."""

from tff_fedopt.support import checks
from tff_fedopt.support.options import Option, added_later, only, when

_MODES = ("none", "fixed", "adaptive")
OPTIONS = [
    Option(
        "privacy",
        ("none", "dp", "own"),
        "none",
        "dp: differential privacy for each client; own: by your aggregator in --algorithm.",
    ),
    *only(
        when("privacy", "dp"),
        *added_later(
            Option("dp_epsilon", float, None, "Find the noise that spends this.", checks.positive)
        ),
        Option("dp_noise_multiplier", float, 1.0, "The noise, in clipping norms.", checks.positive),
        Option(
            "dp_delta",
            float,
            None,
            "By default the smaller of 1e-5 and 0.1 / clients.",
            checks.probability,
        ),
        Option("dp_reproducible", bool, False, "Draw noise and cohorts from --seed: not private."),
    ),
    Option("clipping", _MODES, "none", "Scale updates down to an L2 norm."),
    *only(
        when("clipping", "fixed", "adaptive"),
        Option("clipping_norm", float, 1.0, "That norm, or its first estimate.", checks.positive),
    ),
    *only(
        when("clipping", "adaptive"),
        Option("clipping_quantile", float, 0.8, "The share to leave whole.", checks.fraction),
    ),
    *only(
        when("privacy", "none"),
        Option("compression_bits", int, None, "Round updates to 1 to 16 bits an entry."),
        Option("zeroing", _MODES, "none", "Zero an update that has a huge entry."),
    ),
    *only(
        when("zeroing", "fixed", "adaptive"),
        Option("zeroing_norm", float, 10.0, "That limit, or its first estimate.", checks.positive),
    ),
]
