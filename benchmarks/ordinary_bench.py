"""FedAdam on an ordinary model, by the public interface. Usage: ordinary_bench.py WORKLOAD ROUNDS

The first round includes building the process. The final loss is eager Keras's.
"""

import workloads as W

import tff_fedopt

# isort: split
import ordinary_keras


def main():
    w, rounds = W.parse_args()
    tff_fedopt.set_execution_context("threads")
    schedule = w.schedule(rounds)
    data = {c: tff_fedopt.Batches.of(w.client(c), w.batch_size) for c in set().union(*schedule)}
    spec = data[schedule[0][0]].element_spec
    clock = W.Clock()
    clock.tick()
    process = tff_fedopt.build_fed_adam(
        lambda: tff_fedopt.from_keras_model(*ordinary_keras.build(w), spec),
        **w.fed_adam_options,
    )
    state = process.initialize()
    for cohort in schedule:
        state, _ = process.next(state, [data[client] for client in cohort])
        clock.tick()
    peak, (model, loss) = W.peak_rss_mb(), ordinary_keras.build(w)
    trained = process.get_model_weights(state).trainable
    for weight, value in zip(model.trainable_weights, trained, strict=True):
        weight.assign(value)
    final = W.final_loss(
        w,
        rounds,
        lambda batch: loss(batch[1], model(batch[0], training=True)),
        lambda client: W.split(w.client(client), w.batch_size),
    )
    flops = W.flops_a_round(w, rounds, lambda x: ordinary_keras.multiply_adds(model, x))
    W.report("tff_fedopt/threads", w, clock, final, peak, flops_a_round=flops)


if __name__ == "__main__":
    main()
