"""The combinations whose maths is undefined, each with its reason."""

from tff_fedopt import tensors
from tff_fedopt.aggregators.weighted import is_private
from tff_fedopt.client_work.path_length import is_linear
from tff_fedopt.client_work.solver import LocalSolver
from tff_fedopt.composer import Round
from tff_fedopt.errors import InputError


def check_solver(solver: LocalSolver, aggregator_takes_weights: bool) -> None:
    names = [correction.name for correction in solver.corrections]
    if len(set(names)) < len(names):
        raise InputError(f"Each correction can be used once, but got {', '.join(names)}.")
    if not solver.view.specs.trainable:
        raise InputError("The model has no trainable weights.")
    if not (aggregator_takes_weights or solver.weighting.uniform):
        raise InputError("This aggregator takes no weights, so client_weighting must be uniform.")
    if solver.needs_path_length and not is_linear(solver.optimizer):
        user = "FedNova" if solver.sends_normaliser else "SCAFFOLD's option 2"
        raise InputError(
            f"{user} divides by the total weight that local steps gave to their gradients. An "
            "adaptive client optimizer has no such total, since its weights depend on the "
            "gradients. Use SGD, with or without momentum"
            + ("." if solver.sends_normaliser else ", or SCAFFOLD's option 1.")
        )


def check_privacy(parts: Round) -> None:
    if not is_private(parts.aggregator):
        return
    sent = parts.sent_type
    side_channels = {
        "FedNova's normaliser": sent.normaliser,
        "BatchNorm's statistics (use GroupNormalization)": sent.statistics,
        "the messages of a correction, such as SCAFFOLD's control variates,": sent.messages,
    }
    for name, value_type in side_channels.items():
        if tensors.size_in_bytes(value_type):
            raise InputError(
                f"Differential privacy noises only the model update: {name} would bypass the noise."
            )
