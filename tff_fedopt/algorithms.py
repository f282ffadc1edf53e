"""The named algorithms. Each picks client work, an aggregator and a server optimizer.

Here `x` is the server's model, `y_i` a client's after local training, and `g` the weighted mean
of the `x - y_i`. Every builder also takes the options of `build_fed_opt`, so they combine:

    process = build_fed_adam(model_fn, client_learning_rate=0.1, proximal_strength=0.01)
    state, metrics = process.next(process.initialize(), datasets)
"""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow_federated as tff

from tff_fedopt import checks, optimizers, refusals
from tff_fedopt.aggregators import FedNovaFactory, JointCorrectionFactory, LocalCorrectionFactory
from tff_fedopt.aggregators.normalised import NormalisingFactory
from tff_fedopt.aggregators.weighted import Factory, is_weighted
from tff_fedopt.client_work import Correction, Mime, MimeLite, Proximal, Scaffold
from tff_fedopt.client_work.diagnostics import Diagnostics
from tff_fedopt.client_work.process import ClientWork
from tff_fedopt.client_work.solver import LocalSolver
from tff_fedopt.client_work.weighting import ClientWeighting, weighting_of
from tff_fedopt.composer import Round
from tff_fedopt.errors import InputError
from tff_fedopt.model_view import ModelFn, ModelView
from tff_fedopt.optimizers import Form, Optimizer
from tff_fedopt.processes import FedOptProcess, process_of
from tff_fedopt.schedules import Schedule

_MIME_ADAM = optimizers.adam(1.0, epsilon=1e-3)


def build_fed_opt(
    model_fn: ModelFn,
    *,
    client_learning_rate: float | None = None,
    client_momentum: float = 0.0,
    client_optimizer: Optimizer | None = None,
    client_schedule: Schedule | None = None,
    proximal_strength: float | None = None,
    corrections: Sequence[Correction] = (),
    client_weighting: ClientWeighting | None = None,
    model_aggregator: Factory | None = None,
    server_learning_rate: float | None = None,
    server_optimizer: Optimizer | None = None,
    server_schedule: Schedule | None = None,
    diagnostics: bool = False,
    seed: int = 0,
) -> FedOptProcess:
    """FedOpt (Reddi et al., 2021): `g` is a pseudo-gradient for any server optimizer.

    Args:
      model_fn: as for `tff.learning.algorithms`.
      client_learning_rate: of the clients' SGD.
      client_momentum: of the clients' SGD. It starts from rest in every round.
      client_optimizer: in place of those two, any `tff.learning.optimizers.Optimizer`.
      client_schedule: a factor on the client rate, from `tff_fedopt.schedules`.
      proximal_strength: FedProx's mu; short for a `Proximal` among the corrections.
      corrections: from `tff_fedopt.client_work`, or your own; applied in order.
      client_weighting: `examples`, `tokens`, `uniform`, or a function from a batch to its weight.
        By default `examples`, or `uniform` if the aggregator takes no weights.
      model_aggregator: a `tff.aggregators` factory; by default the weighted mean.
      server_learning_rate: of the server's SGD; by default 1.
      server_optimizer: in place of that, any `tff.learning.optimizers.Optimizer`.
      server_schedule: a factor on the server rate.
      diagnostics: adds drift, gradient dissimilarity and step sizes to the metrics.
      seed: decides the initial weights and dropout.

    Returns:
      A `LearningProcess`; or, if a correction keeps state at clients, an `IterativeProcess` whose
      `next` also takes and returns their states.
    """
    client_optimizer = _optimizer("client", client_optimizer, client_learning_rate, client_momentum)
    if server_optimizer is None and server_learning_rate is None:
        server_learning_rate = 1.0
    server_optimizer = _optimizer("server", server_optimizer, server_learning_rate)
    if server_schedule is not None:
        server_optimizer = optimizers.Scheduled(server_optimizer, server_schedule)
    if proximal_strength is not None:
        corrections = [Proximal(proximal_strength), *corrections]
    corrections = sorted([*corrections, *[Diagnostics()] * diagnostics], key=lambda c: c.rescales)

    aggregator = mean = model_aggregator or tff.aggregators.MeanFactory()
    normaliser = None
    if isinstance(aggregator, NormalisingFactory):
        mean, normaliser = aggregator.inner, "coordinate" if aggregator.per_coordinate else "scalar"
    weighting = weighting_of(client_weighting or ("examples" if is_weighted(mean) else "uniform"))
    solver = LocalSolver(
        ModelView(model_fn, seed), client_optimizer, corrections, weighting, normaliser
    )
    refusals.check_solver(solver, mean)
    parts = Round(
        ClientWork(solver, client_schedule, seed), aggregator, server_optimizer, diagnostics
    )
    refusals.check_privacy(parts)
    return process_of(parts)


def _optimizer(
    side: str, given: Optimizer | None, learning_rate: float | None, momentum: float = 0.0
) -> Optimizer:
    if given is None and learning_rate is not None:
        checks.positive(**{f"{side}_learning_rate": learning_rate})
        return optimizers.sgd(learning_rate, momentum)
    if given is None or learning_rate is not None or momentum:
        raise InputError(
            f"Give either {side}_learning_rate, for SGD, or a {side}_optimizer that carries its "
            "own settings."
        )
    optimizers.check_optimizer(f"{side}_optimizer", given)
    return given


def build_fed_avg(model_fn: ModelFn, **options: Any) -> FedOptProcess:
    """FedAvg (McMahan et al., 2017): `x -= server_learning_rate * g`."""
    return build_fed_opt(model_fn, **options)


def build_fed_avg_m(
    model_fn: ModelFn, *, server_learning_rate: float = 1.0, momentum: float = 0.9, **options: Any
) -> FedOptProcess:
    """FedAvgM (Hsu et al., 2019): `u = momentum * u + g; x -= server_learning_rate * u`."""
    return _served(model_fn, options, optimizers.sgd, server_learning_rate, momentum=momentum)


def build_fed_adam(
    model_fn: ModelFn,
    *,
    server_learning_rate: float = 0.01,
    beta_1: float = 0.9,
    beta_2: float = 0.999,
    epsilon: float = 1e-8,
    form: Form = "corrected",
    amsgrad: bool = False,
    **options: Any,
) -> FedOptProcess:
    """FedAdam (Reddi et al., 2021): `x -= rate * m_hat / (sqrt(v_hat) + epsilon)`.

    `m` and `v` are moving means of `g` and `g^2`. For `form`, see `optimizers.adam`.
    """
    settings = dict(beta_1=beta_1, beta_2=beta_2, epsilon=epsilon, form=form, amsgrad=amsgrad)
    return _served(model_fn, options, optimizers.adam, server_learning_rate, **settings)


def build_fed_yogi(
    model_fn: ModelFn,
    *,
    server_learning_rate: float = 0.01,
    beta_1: float = 0.9,
    beta_2: float = 0.999,
    epsilon: float = 1e-8,
    form: Form = "corrected",
    **options: Any,
) -> FedOptProcess:
    """FedYogi (Reddi et al., 2021): FedAdam with `v -= (1 - beta_2) g^2 sign(v - g^2)`."""
    settings = dict(beta_1=beta_1, beta_2=beta_2, epsilon=epsilon, form=form)
    return _served(model_fn, options, optimizers.yogi, server_learning_rate, **settings)


def build_fed_adagrad(
    model_fn: ModelFn,
    *,
    server_learning_rate: float = 0.1,
    beta_1: float = 0.0,
    beta_2: float | None = None,
    epsilon: float = 1e-8,
    form: Form = "corrected",
    **options: Any,
) -> FedOptProcess:
    """FedAdagrad (Reddi et al., 2021): FedAdam with `v += g^2`.

    That sum does not decay; `beta_2` is taken only so that the three adaptive builders swap freely.
    """
    settings = dict(beta_1=beta_1, epsilon=epsilon, form=form)
    return _served(model_fn, options, optimizers.adagrad, server_learning_rate, **settings)


def build_fed_prox(model_fn: ModelFn, *, proximal_strength: float, **options: Any) -> FedOptProcess:
    """FedProx (Li et al., 2020): clients minimise `loss + proximal_strength / 2 * |y - x|^2`."""
    return build_fed_opt(model_fn, proximal_strength=proximal_strength, **options)


def build_scaffold(model_fn: ModelFn, *, option: int = 2, **options: Any) -> FedOptProcess:
    """SCAFFOLD (Karimireddy et al., 2020): clients step along `gradient - c_i + c`.

    `next` takes and returns the clients' states. `tff_fedopt.simulate` looks after them.
    """
    return _corrected(Scaffold(option), model_fn, **options)


def build_mime(
    model_fn: ModelFn, *, base_optimizer: Optimizer = _MIME_ADAM, **options: Any
) -> FedOptProcess:
    """Mime (Karimireddy et al., 2021): MimeLite with each gradient's variance reduced."""
    return _corrected(Mime(base_optimizer), model_fn, **options)


def build_mime_lite(
    model_fn: ModelFn, *, base_optimizer: Optimizer = _MIME_ADAM, **options: Any
) -> FedOptProcess:
    """MimeLite: clients step with frozen moments, which the server takes from true gradients."""
    return _corrected(MimeLite(base_optimizer), model_fn, **options)


def build_fed_nova(model_fn: ModelFn, **options: Any) -> FedOptProcess:
    """FedNova (Wang et al., 2020): each `x - y_i` is divided by its local work before the mean."""
    return _normalised(FedNovaFactory, model_fn, **options)


def build_local_correction(model_fn: ModelFn, **options: Any) -> FedOptProcess:
    """Wang et al., 2021: each `x - y_i` is divided by its adaptive `client_optimizer`'s gains."""
    return _normalised(LocalCorrectionFactory, model_fn, **options)


def build_joint_correction(model_fn: ModelFn, **options: Any) -> FedOptProcess:
    """Local correction, after which the server restores the gains' harmonic mean."""
    return _normalised(JointCorrectionFactory, model_fn, **options)


def _served(
    model_fn: ModelFn,
    options: dict[str, Any],
    optimizer: Callable[..., Optimizer],
    rate: float,
    **settings: Any,
) -> FedOptProcess:
    checks.positive(server_learning_rate=rate)
    return build_fed_opt(model_fn, server_optimizer=optimizer(rate, **settings), **options)


def _corrected(
    correction: Correction,
    model_fn: ModelFn,
    corrections: Sequence[Correction] = (),
    **options: Any,
) -> FedOptProcess:
    return build_fed_opt(model_fn, corrections=[*corrections, correction], **options)


def _normalised(
    factory: type[NormalisingFactory],
    model_fn: ModelFn,
    model_aggregator: Factory | None = None,
    **options: Any,
) -> FedOptProcess:
    aggregator = factory(model_aggregator or tff.aggregators.MeanFactory())
    return build_fed_opt(model_fn, model_aggregator=aggregator, **options)
