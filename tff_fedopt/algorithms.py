"""The named algorithms. Each picks client work, an aggregator and a server optimizer.

Here `x` is the server's model, `y_i` a client's after local training, and `g` the weighted mean
of the `x - y_i`. Every builder also takes the options of `build_fed_opt`, so they combine.
"""

import functools
from collections.abc import Callable, Sequence
from typing import TypedDict, Unpack

import tensorflow_federated as tff

from tff_fedopt import optimizers
from tff_fedopt.aggregators import (
    FedExPFactory,
    FedNovaFactory,
    JointCorrectionFactory,
    LocalCorrectionFactory,
)
from tff_fedopt.aggregators.normalised import NormalisingFactory
from tff_fedopt.aggregators.weighted import Factory, is_weighted
from tff_fedopt.client_work import Correction, FedDyn, Mime, MimeLite, Proximal, Scaffold
from tff_fedopt.client_work.diagnostics import Diagnostics
from tff_fedopt.client_work.process import ClientWork
from tff_fedopt.client_work.solver import LocalSolver
from tff_fedopt.client_work.weighting import ClientWeighting, weighting_of
from tff_fedopt.errors import InputError
from tff_fedopt.learning import refusals
from tff_fedopt.learning.composer import Round
from tff_fedopt.learning.processes import FedOptProcess, process_of
from tff_fedopt.model_view.view import ModelFn, ModelView
from tff_fedopt.optimizers import Form, Optimizer
from tff_fedopt.schedules import Schedule
from tff_fedopt.support import checks
from tff_fedopt.support.internals import of_tensorflow

_MIME_ADAM = optimizers.adam(1.0, epsilon=1e-3)
_FOR_TFFS = {
    "client_optimizer_fn": "client_optimizer",
    "server_optimizer_fn": "server_optimizer",
    "client_learning_rate_fn": "client_schedule",
    "model_update_aggregation_factory": "model_aggregator",
}


class _Options(TypedDict, total=False):
    client_learning_rate: float | None
    client_momentum: float
    client_optimizer: Optimizer | None
    client_schedule: Schedule | None
    corrections: Sequence[Correction]
    client_weighting: ClientWeighting | None
    model_aggregator: Factory | None
    server_schedule: Schedule | None
    diagnostics: bool
    seed: int


class OptionsButServer(_Options, total=False):
    proximal_strength: float | None


class OptionsButProximal(_Options, total=False):
    server_learning_rate: float | None
    server_optimizer: Optimizer | None


class Options(OptionsButServer, OptionsButProximal):
    """Those of `build_fed_opt`."""


def _naming_ours[**P](build: Callable[P, FedOptProcess]) -> Callable[P, FedOptProcess]:
    @functools.wraps(build)
    def checked(*arguments: P.args, **options: P.kwargs) -> FedOptProcess:
        for name in options.keys() & _FOR_TFFS:
            raise TypeError(f"TFF's {name} is called {_FOR_TFFS[name]} here.")
        return build(*arguments, **options)

    return checked


@_naming_ours
@of_tensorflow.fast_tracing()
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
    """FedOpt: `g` is a pseudo-gradient for any server optimizer.

    Reddi et al., 2021: https://arxiv.org/abs/2003.00295

    Args:
      model_fn: makes a new model each time, as by `from_keras_model`.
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

    Example:
      >>> adam = tff_fedopt.optimizers.adam(0.01)
      >>> process = tff_fedopt.build_fed_opt(
      ...     model_fn, client_learning_rate=0.1, server_optimizer=adam
      ... )
      >>> state, metrics = process.next(process.initialize(), batches)
      >>> int(metrics["client_work"]["clients"]["valid"])
      2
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
    view = model_fn if isinstance(model_fn, ModelView) else ModelView(model_fn, seed)
    solver = LocalSolver(view, client_optimizer, corrections, weighting, normaliser)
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


def build_fed_avg(model_fn: ModelFn, **options: Unpack[Options]) -> FedOptProcess:
    """FedAvg: `x -= server_learning_rate * g`.

    McMahan et al., 2017: https://arxiv.org/abs/1602.05629

    Args:
      model_fn: as for `build_fed_opt`.
      **options: the others of `build_fed_opt`.

    Example:
      >>> process = tff_fedopt.build_fed_avg(model_fn, client_learning_rate=0.1)
    """
    return build_fed_opt(model_fn, **options)


def build_fed_avg_m(
    model_fn: ModelFn,
    *,
    server_learning_rate: float = 1.0,
    momentum: float = 0.9,
    **options: Unpack[OptionsButServer],
) -> FedOptProcess:
    """FedAvgM: `u = momentum * u + g; x -= rate * u`.

    Hsu et al., 2019: https://arxiv.org/abs/1909.06335

    Args:
      model_fn: as for `build_fed_opt`.
      server_learning_rate: the rate above.
      momentum: of the server.
      **options: the others of `build_fed_opt`.

    Example:
      >>> process = tff_fedopt.build_fed_avg_m(model_fn, client_learning_rate=0.1, momentum=0.5)
    """
    sgd = optimizers.sgd(_rate(server_learning_rate), momentum)
    return build_fed_opt(model_fn, server_optimizer=sgd, **options)


def build_fed_adam(
    model_fn: ModelFn,
    *,
    server_learning_rate: float = 0.01,
    beta_1: float = 0.9,
    beta_2: float = 0.999,
    epsilon: float = 1e-8,
    form: Form = "corrected",
    amsgrad: bool = False,
    **options: Unpack[OptionsButServer],
) -> FedOptProcess:
    """FedAdam: `x -= rate * m_hat / (sqrt(v_hat) + epsilon)`.

    `m` and `v` are moving means of `g` and `g^2`, and the hats correct their bias.

    Reddi et al., 2021: https://arxiv.org/abs/2003.00295

    Args:
      model_fn: as for `build_fed_opt`.
      server_learning_rate: the rate above.
      beta_1: the decay of `m`.
      beta_2: the decay of `v`.
      epsilon: the paper's tau.
      form: where bias correction and epsilon go; see `optimizers.adam`.
      amsgrad: divide by the largest `v` so far.
      **options: the others of `build_fed_opt`.

    Example:
      >>> process = tff_fedopt.build_fed_adam(model_fn, client_learning_rate=0.1, epsilon=1e-3)
    """
    rate = _rate(server_learning_rate)
    adam = optimizers.adam(rate, beta_1, beta_2, epsilon, form=form, amsgrad=amsgrad)
    return build_fed_opt(model_fn, server_optimizer=adam, **options)


def build_fed_yogi(
    model_fn: ModelFn,
    *,
    server_learning_rate: float = 0.01,
    beta_1: float = 0.9,
    beta_2: float = 0.999,
    epsilon: float = 1e-8,
    form: Form = "corrected",
    **options: Unpack[OptionsButServer],
) -> FedOptProcess:
    """FedYogi: FedAdam with `v -= (1 - beta_2) g^2 sign(v - g^2)`.

    Reddi et al., 2021: https://arxiv.org/abs/2003.00295

    Args:
      model_fn: as for `build_fed_opt`.
      server_learning_rate: as in FedAdam.
      beta_1: the decay of `m`.
      beta_2: the decay of `v`.
      epsilon: the paper's tau.
      form: where bias correction and epsilon go; see `optimizers.adam`.
      **options: the others of `build_fed_opt`.

    Example:
      >>> process = tff_fedopt.build_fed_yogi(model_fn, client_learning_rate=0.1)
    """
    yogi = optimizers.yogi(_rate(server_learning_rate), beta_1, beta_2, epsilon, form=form)
    return build_fed_opt(model_fn, server_optimizer=yogi, **options)


def build_fed_adagrad(
    model_fn: ModelFn,
    *,
    server_learning_rate: float = 0.1,
    beta_1: float = 0.0,
    beta_2: float | None = None,
    epsilon: float = 1e-8,
    form: Form = "corrected",
    **options: Unpack[OptionsButServer],
) -> FedOptProcess:
    """FedAdagrad: FedAdam with `v += g^2`.

    Reddi et al., 2021: https://arxiv.org/abs/2003.00295

    Args:
      model_fn: as for `build_fed_opt`.
      server_learning_rate: as in FedAdam.
      beta_1: the decay of `m`.
      beta_2: unused, since that sum does not decay. It lets the adaptive builders swap freely.
      epsilon: the paper's tau.
      form: where bias correction and epsilon go; see `optimizers.adam`.
      **options: the others of `build_fed_opt`.

    Example:
      >>> process = tff_fedopt.build_fed_adagrad(model_fn, client_learning_rate=0.1)
    """
    adagrad = optimizers.adagrad(_rate(server_learning_rate), beta_1, epsilon, form=form)
    return build_fed_opt(model_fn, server_optimizer=adagrad, **options)


def build_fed_prox(
    model_fn: ModelFn, *, proximal_strength: float, **options: Unpack[OptionsButProximal]
) -> FedOptProcess:
    """FedProx: clients minimise `loss + proximal_strength / 2 * |y - x|^2`.

    Li et al., 2020: https://arxiv.org/abs/1812.06127

    Args:
      model_fn: as for `build_fed_opt`.
      proximal_strength: the paper's mu.
      **options: the others of `build_fed_opt`.

    Example:
      >>> process = tff_fedopt.build_fed_prox(
      ...     model_fn, client_learning_rate=0.1, proximal_strength=0.01
      ... )
    """
    return build_fed_opt(model_fn, proximal_strength=proximal_strength, **options)


def build_scaffold(
    model_fn: ModelFn, *, option: int = 2, **options: Unpack[Options]
) -> FedOptProcess:
    """SCAFFOLD: clients step along `gradient - c_i + c`.

    `next` takes and returns the clients' states. `simulate` looks after them.

    Karimireddy et al., 2020: https://arxiv.org/abs/1910.06378

    Args:
      model_fn: as for `build_fed_opt`.
      option: how `c_i` is set; see `client_work.Scaffold`.
      **options: the others of `build_fed_opt`.

    Example:
      >>> process = tff_fedopt.build_scaffold(model_fn, client_learning_rate=0.1)
    """
    return _corrected(Scaffold(option), model_fn, options)


def build_mime(
    model_fn: ModelFn, *, base_optimizer: Optimizer = _MIME_ADAM, **options: Unpack[Options]
) -> FedOptProcess:
    """Mime: MimeLite on `gradient(y) - gradient(x) + the cohort's full gradient`.

    Karimireddy et al., 2021: https://arxiv.org/abs/2008.03606

    Args:
      model_fn: as for `build_fed_opt`.
      base_optimizer: whose state the server keeps; by default Adam with an epsilon of 0.001.
      **options: the others of `build_fed_opt`.

    Example:
      >>> process = tff_fedopt.build_mime(model_fn, client_learning_rate=0.01)
    """
    return _corrected(Mime(base_optimizer), model_fn, options)


def build_mime_lite(
    model_fn: ModelFn, *, base_optimizer: Optimizer = _MIME_ADAM, **options: Unpack[Options]
) -> FedOptProcess:
    """MimeLite: clients step with frozen moments, which the server takes from true gradients.

    Karimireddy et al., 2021: https://arxiv.org/abs/2008.03606

    Args:
      model_fn: as for `build_fed_opt`.
      base_optimizer: whose state the server keeps; by default Adam with an epsilon of 0.001.
      **options: the others of `build_fed_opt`.

    Example:
      >>> process = tff_fedopt.build_mime_lite(model_fn, client_learning_rate=0.01)
    """
    return _corrected(MimeLite(base_optimizer), model_fn, options)


def build_fed_nova(model_fn: ModelFn, **options: Unpack[Options]) -> FedOptProcess:
    """FedNova: `g = mean(a_i) * mean((x - y_i) / a_i)`, where `a_i` is a client's local work.

    Wang et al., 2020: https://arxiv.org/abs/2007.07481

    Args:
      model_fn: as for `build_fed_opt`.
      **options: the others of `build_fed_opt`.

    Example:
      >>> process = tff_fedopt.build_fed_nova(model_fn, client_learning_rate=0.1)
    """
    return _normalised(FedNovaFactory, model_fn, options)


def build_local_correction(model_fn: ModelFn, **options: Unpack[Options]) -> FedOptProcess:
    """`g = mean((x - y_i) / N_i)`, where `N_i` sums an adaptive `client_optimizer`'s gains.

    Wang et al., 2021: https://arxiv.org/abs/2106.02305

    Args:
      model_fn: as for `build_fed_opt`.
      **options: the others of `build_fed_opt`.

    Example:
      >>> gains = tff_fedopt.optimizers.adagrad(0.1)
      >>> process = tff_fedopt.build_local_correction(model_fn, client_optimizer=gains)
    """
    return _normalised(LocalCorrectionFactory, model_fn, options)


def build_joint_correction(model_fn: ModelFn, **options: Unpack[Options]) -> FedOptProcess:
    """Local correction, after which the server divides `g` by `mean(1 / N_i)`.

    Wang et al., 2021: https://arxiv.org/abs/2106.02305

    Args:
      model_fn: as for `build_fed_opt`.
      **options: the others of `build_fed_opt`.

    Example:
      >>> gains = tff_fedopt.optimizers.adagrad(0.1)
      >>> process = tff_fedopt.build_joint_correction(model_fn, client_optimizer=gains)
    """
    return _normalised(JointCorrectionFactory, model_fn, options)


def build_fed_dyn(
    model_fn: ModelFn, *, alpha: float = 0.1, **options: Unpack[Options]
) -> FedOptProcess:
    """FedDyn: clients add `alpha (y - x) - h_i` to gradients, and the server `h / alpha` to `g`.

    Acar et al., 2021: https://arxiv.org/abs/2111.04263

    Args:
      model_fn: as for `build_fed_opt`.
      alpha: the strength of the regulariser.
      **options: the others of `build_fed_opt`.

    Example:
      >>> process = tff_fedopt.build_fed_dyn(model_fn, client_learning_rate=0.1, alpha=0.01)
    """
    return _corrected(FedDyn(alpha), model_fn, options)


def build_fed_exp(
    model_fn: ModelFn, *, epsilon: float = 1e-3, **options: Unpack[OptionsButServer]
) -> FedOptProcess:
    """FedExP: `x -= max(1, mean(|x - y_i|^2) / (2 (|g|^2 + n epsilon))) * g`, for `n` clients.

    `get_model_weights` gives the mean of the last two models.

    Jhunjhunwala et al., 2023: https://arxiv.org/abs/2301.09604

    Args:
      model_fn: as for `build_fed_opt`.
      epsilon: bounds the step when `g` is small.
      **options: the others of `build_fed_opt`.

    Example:
      >>> process = tff_fedopt.build_fed_exp(model_fn, client_learning_rate=0.1)
    """
    mean = options.get("model_aggregator") or tff.aggregators.MeanFactory()
    options["model_aggregator"] = FedExPFactory(epsilon, mean)
    averaged = optimizers.LastTwoAveraged(optimizers.sgd(1.0))
    return build_fed_opt(model_fn, server_optimizer=averaged, **options)


def _rate(server_learning_rate: float) -> float:
    checks.positive(server_learning_rate=server_learning_rate)
    return server_learning_rate


def _corrected(correction: Correction, model_fn: ModelFn, options: Options) -> FedOptProcess:
    options["corrections"] = [*options.get("corrections", ()), correction]
    return build_fed_opt(model_fn, **options)


def _normalised(
    kind: type[NormalisingFactory], model_fn: ModelFn, options: Options
) -> FedOptProcess:
    mean = options.get("model_aggregator") or tff.aggregators.MeanFactory()
    options["model_aggregator"] = kind(mean)
    return build_fed_opt(model_fn, **options)
