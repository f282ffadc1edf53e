"""The combinations whose maths is undefined, each with its reason."""

from tff_fedopt.aggregators import noise
from tff_fedopt.aggregators.normalised import NormalisingFactory
from tff_fedopt.aggregators.weighted import Factory, is_weighted
from tff_fedopt.client_work.path_length import is_linear
from tff_fedopt.client_work.solver import LocalSolver
from tff_fedopt.errors import InputError
from tff_fedopt.learning.composer import Round
from tff_fedopt.support import tensors


def check_solver(solver: LocalSolver, mean: Factory) -> None:
    """`mean` is the aggregator, or the one inside it if it normalises."""
    names = [correction.name for correction in solver.corrections]
    if len(set(names)) < len(names):
        raise InputError(f"Each correction can be used once, but got {', '.join(names)}.")
    if not solver.view.specs.trainable:
        raise InputError("The model has no trainable weights.")
    if not (is_weighted(mean) or solver.weighting.uniform):
        raise InputError("This aggregator takes no weights, so client_weighting must be uniform.")
    if isinstance(mean, NormalisingFactory):
        raise InputError("FedNova and the local and joint corrections each normalise: use one.")
    if len(both := [c.name for c in solver.corrections if c.reduces_variance]) > 1:
        raise InputError(f"{' and '.join(both)} would each remove the client's drift, so twice.")
    _check_path_length(solver)


def _check_path_length(solver: LocalSolver) -> None:
    users = ["SCAFFOLD's option 2"] if any(c.needs_path_length for c in solver.corrections) else []
    if solver.normaliser == "scalar":
        users.append("FedNova")
    rescalers = [c.name for c in solver.corrections if c.rescales]
    if rescalers and (users or solver.normaliser):
        raise InputError(
            f"{users[0] if users else 'A local or joint correction'} divides by the total weight "
            f"that local steps gave to their gradients, and {rescalers[0]} rescales them."
        )
    if solver.needs_path_length and not is_linear(solver.optimizer):
        if not users:
            raise InputError(
                "Local and joint correction need SGD, or one of tff_fedopt.optimizers."
            )
        instead = "joint correction" if users[0] == "FedNova" else "option 1"
        raise InputError(
            f"{users[0]} divides by the total weight that local steps gave to their gradients, and "
            f"an adaptive client optimizer has none. Use SGD at the clients, or {instead}."
        )


def check_privacy(parts: Round) -> None:
    if not parts.is_private:
        return
    if noise.reads_the_clock(parts.aggregator):
        raise InputError(
            "This private aggregator seeds its noise by the clock, so the noise could be guessed "
            "and subtracted. Give tree aggregation a secret noise_seed=secrets.randbits(62)."
        )
    work = parts.client_work
    side_channels = {
        "the normaliser of FedNova or a local or joint correction": [work.sent_type.normaliser],
        "BatchNorm's statistics (use GroupNormalization)": [work.sent_type.statistics],
        "control variates, Mime's gradients or the loss behind an adaptive mu": work.message_types,
    }
    for name, types in side_channels.items():
        if sum(map(tensors.size_in_bytes, types)):
            raise InputError(
                f"Differential privacy noises only the update: {name} would bypass the noise."
            )
