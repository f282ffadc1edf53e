# Made by `make build-file`. Third-party packages come from the Python environment.

load("@rules_python//python:defs.bzl", "py_binary", "py_library", "py_test")

package(default_visibility = ["//visibility:public"])

licenses(["notice"])

py_library(
    name = "library",
    srcs = [
        "tff_fedopt/__init__.py",
        "tff_fedopt/aggregators/__init__.py",
        "tff_fedopt/aggregators/extrapolated.py",
        "tff_fedopt/aggregators/noise.py",
        "tff_fedopt/aggregators/normalised.py",
        "tff_fedopt/aggregators/safe.py",
        "tff_fedopt/aggregators/trimmed.py",
        "tff_fedopt/aggregators/weighted.py",
        "tff_fedopt/algorithms.py",
        "tff_fedopt/backends/__init__.py",
        "tff_fedopt/backends/asynchronous.py",
        "tff_fedopt/backends/cluster/__init__.py",
        "tff_fedopt/backends/cluster/context.py",
        "tff_fedopt/backends/cluster/crew.py",
        "tff_fedopt/backends/cluster/tree.py",
        "tff_fedopt/backends/cluster/worker.py",
        "tff_fedopt/backends/clusters.py",
        "tff_fedopt/backends/compiled.py",
        "tff_fedopt/backends/contexts.py",
        "tff_fedopt/backends/default.py",
        "tff_fedopt/backends/gpus.py",
        "tff_fedopt/backends/keys.py",
        "tff_fedopt/backends/plan/__init__.py",
        "tff_fedopt/backends/plan/planner.py",
        "tff_fedopt/backends/plan/segments.py",
        "tff_fedopt/backends/plan/steps.py",
        "tff_fedopt/backends/plan/structure.py",
        "tff_fedopt/backends/plan/tracing.py",
        "tff_fedopt/backends/plan/values.py",
        "tff_fedopt/backends/stock.py",
        "tff_fedopt/backends/threads/__init__.py",
        "tff_fedopt/backends/threads/cohort.py",
        "tff_fedopt/backends/threads/context.py",
        "tff_fedopt/backends/threads/feeding.py",
        "tff_fedopt/backends/threads/kernels/__init__.py",
        "tff_fedopt/backends/threads/kernels/activations.py",
        "tff_fedopt/backends/threads/kernels/by_channel.py",
        "tff_fedopt/backends/threads/kernels/cells.py",
        "tff_fedopt/backends/threads/kernels/changed_rows.py",
        "tff_fedopt/backends/threads/kernels/contractions.py",
        "tff_fedopt/backends/threads/kernels/cross_entropy.py",
        "tff_fedopt/backends/threads/kernels/frames.py",
        "tff_fedopt/backends/threads/kernels/gathered.py",
        "tff_fedopt/backends/threads/kernels/lanes.py",
        "tff_fedopt/backends/threads/kernels/normalisation.py",
        "tff_fedopt/backends/threads/kernels/products.py",
        "tff_fedopt/backends/threads/kernels/recurrence.py",
        "tff_fedopt/backends/threads/kernels/tiles.py",
        "tff_fedopt/backends/threads/kernels/uniform.py",
        "tff_fedopt/backends/threads/kernels/vectors.py",
        "tff_fedopt/backends/threads/kernels/windows.py",
        "tff_fedopt/backends/threads/kernels/winograd.py",
        "tff_fedopt/backends/threads/kernels/winograd_rules.py",
        "tff_fedopt/backends/threads/program.py",
        "tff_fedopt/backends/threads/rewrites/__init__.py",
        "tff_fedopt/backends/threads/rewrites/contractions.py",
        "tff_fedopt/backends/threads/rewrites/convolutions.py",
        "tff_fedopt/backends/threads/rewrites/cross_entropy.py",
        "tff_fedopt/backends/threads/rewrites/dropout.py",
        "tff_fedopt/backends/threads/rewrites/fusion.py",
        "tff_fedopt/backends/threads/rewrites/layers.py",
        "tff_fedopt/backends/threads/rewrites/narrow_floats.py",
        "tff_fedopt/backends/threads/rewrites/pools.py",
        "tff_fedopt/backends/threads/rewrites/products.py",
        "tff_fedopt/backends/threads/rewrites/row_loops.py",
        "tff_fedopt/backends/threads/rewrites/row_reads.py",
        "tff_fedopt/backends/threads/rewrites/scatters.py",
        "tff_fedopt/backends/threads/segment_runner.py",
        "tff_fedopt/backends/threads/sessions.py",
        "tff_fedopt/backends/threads/sums.py",
        "tff_fedopt/backends/xla/__init__.py",
        "tff_fedopt/backends/xla/compilation_cache.py",
        "tff_fedopt/backends/xla/context.py",
        "tff_fedopt/backends/xla/devices.py",
        "tff_fedopt/backends/xla/layout.py",
        "tff_fedopt/backends/xla/lowering/__init__.py",
        "tff_fedopt/backends/xla/lowering/array_ops.py",
        "tff_fedopt/backends/xla/lowering/image_ops.py",
        "tff_fedopt/backends/xla/lowering/interpreter.py",
        "tff_fedopt/backends/xla/lowering/list_ops.py",
        "tff_fedopt/backends/xla/lowering/loops.py",
        "tff_fedopt/backends/xla/lowering/math_ops.py",
        "tff_fedopt/backends/xla/lowering/padding.py",
        "tff_fedopt/backends/xla/lowering/philox.py",
        "tff_fedopt/backends/xla/lowering/static.py",
        "tff_fedopt/backends/xla/lowering/window_ops.py",
        "tff_fedopt/backends/xla/packing.py",
        "tff_fedopt/backends/xla/programs.py",
        "tff_fedopt/backends/xla/runner.py",
        "tff_fedopt/backends/xla/staging.py",
        "tff_fedopt/bundle/__init__.py",
        "tff_fedopt/bundle/export.py",
        "tff_fedopt/bundle/main.py",
        "tff_fedopt/bundle/programs.py",
        "tff_fedopt/bundle/recording.py",
        "tff_fedopt/bundle/tree_on_jax.py",
        "tff_fedopt/cli/__init__.py",
        "tff_fedopt/cli/bundled.py",
        "tff_fedopt/cli/compare.py",
        "tff_fedopt/cli/data.py",
        "tff_fedopt/cli/evaluate.py",
        "tff_fedopt/cli/export.py",
        "tff_fedopt/cli/main.py",
        "tff_fedopt/cli/report.py",
        "tff_fedopt/cli/startup.py",
        "tff_fedopt/cli/sweep.py",
        "tff_fedopt/cli/train.py",
        "tff_fedopt/client_work/__init__.py",
        "tff_fedopt/client_work/corrections.py",
        "tff_fedopt/client_work/deferred.py",
        "tff_fedopt/client_work/diagnostics.py",
        "tff_fedopt/client_work/dynamic.py",
        "tff_fedopt/client_work/mime.py",
        "tff_fedopt/client_work/passes.py",
        "tff_fedopt/client_work/path_length.py",
        "tff_fedopt/client_work/process.py",
        "tff_fedopt/client_work/proximal.py",
        "tff_fedopt/client_work/scaffold.py",
        "tff_fedopt/client_work/solver.py",
        "tff_fedopt/client_work/touched_rows.py",
        "tff_fedopt/client_work/weighting.py",
        "tff_fedopt/commands/__init__.py",
        "tff_fedopt/commands/compare.py",
        "tff_fedopt/commands/evaluate.py",
        "tff_fedopt/commands/history.py",
        "tff_fedopt/commands/inputs.py",
        "tff_fedopt/commands/keywords.py",
        "tff_fedopt/commands/runs.py",
        "tff_fedopt/commands/study.py",
        "tff_fedopt/commands/sweep.py",
        "tff_fedopt/commands/train.py",
        "tff_fedopt/data/__init__.py",
        "tff_fedopt/data/batches.py",
        "tff_fedopt/data/cache.py",
        "tff_fedopt/data/clients.py",
        "tff_fedopt/data/database.py",
        "tff_fedopt/data/emnist.py",
        "tff_fedopt/data/examples.py",
        "tff_fedopt/data/features.py",
        "tff_fedopt/data/folders.py",
        "tff_fedopt/data/holdout.py",
        "tff_fedopt/data/labels.py",
        "tff_fedopt/data/lasting.py",
        "tff_fedopt/data/official.py",
        "tff_fedopt/data/partition.py",
        "tff_fedopt/data/sample_files.py",
        "tff_fedopt/data/shakespeare.py",
        "tff_fedopt/data/sources/__init__.py",
        "tff_fedopt/data/sources/cells.py",
        "tff_fedopt/data/sources/csv_file.py",
        "tff_fedopt/data/sources/dates.py",
        "tff_fedopt/data/sources/identifiers.py",
        "tff_fedopt/data/sources/images.py",
        "tff_fedopt/data/sources/in_memory.py",
        "tff_fedopt/data/sources/leaf.py",
        "tff_fedopt/data/sources/npz.py",
        "tff_fedopt/data/sources/pairs.py",
        "tff_fedopt/data/sources/sheet.py",
        "tff_fedopt/data/sources/table.py",
        "tff_fedopt/data/sources/table_files.py",
        "tff_fedopt/data/sources/tfds.py",
        "tff_fedopt/data/stackoverflow.py",
        "tff_fedopt/data/stored.py",
        "tff_fedopt/errors.py",
        "tff_fedopt/experiment/__init__.py",
        "tff_fedopt/experiment/assembly/__init__.py",
        "tff_fedopt/experiment/assembly/assessment.py",
        "tff_fedopt/experiment/assembly/experiment.py",
        "tff_fedopt/experiment/assembly/origins.py",
        "tff_fedopt/experiment/assembly/own_parts.py",
        "tff_fedopt/experiment/assembly/process.py",
        "tff_fedopt/experiment/assembly/saved_models.py",
        "tff_fedopt/experiment/assembly/scores.py",
        "tff_fedopt/experiment/cohorts.py",
        "tff_fedopt/experiment/events.py",
        "tff_fedopt/experiment/interrupts.py",
        "tff_fedopt/experiment/outputs.py",
        "tff_fedopt/experiment/rates.py",
        "tff_fedopt/experiment/repeating.py",
        "tff_fedopt/experiment/resuming.py",
        "tff_fedopt/experiment/run.py",
        "tff_fedopt/experiment/settings/__init__.py",
        "tff_fedopt/experiment/settings/aggregation.py",
        "tff_fedopt/experiment/settings/flags.py",
        "tff_fedopt/experiment/settings/optimization.py",
        "tff_fedopt/experiment/settings/parts.py",
        "tff_fedopt/experiment/settings/resolve.py",
        "tff_fedopt/experiment/settings/training.py",
        "tff_fedopt/graphs/__init__.py",
        "tff_fedopt/graphs/editing.py",
        "tff_fedopt/graphs/marks.py",
        "tff_fedopt/graphs/nodes.py",
        "tff_fedopt/graphs/philox.py",
        "tff_fedopt/graphs/randomness.py",
        "tff_fedopt/graphs/reductions.py",
        "tff_fedopt/graphs/replay.py",
        "tff_fedopt/graphs/samplers.py",
        "tff_fedopt/graphs/scope.py",
        "tff_fedopt/graphs/sequences.py",
        "tff_fedopt/graphs/sparse_rows.py",
        "tff_fedopt/graphs/stateful.py",
        "tff_fedopt/graphs/variables.py",
        "tff_fedopt/graphs/walker.py",
        "tff_fedopt/learning/__init__.py",
        "tff_fedopt/learning/composer.py",
        "tff_fedopt/learning/evaluation.py",
        "tff_fedopt/learning/processes.py",
        "tff_fedopt/learning/refusals.py",
        "tff_fedopt/learning/traffic.py",
        "tff_fedopt/model_view/__init__.py",
        "tff_fedopt/model_view/functional_models.py",
        "tff_fedopt/model_view/keras_models.py",
        "tff_fedopt/model_view/loaded_weights.py",
        "tff_fedopt/model_view/low_rank.py",
        "tff_fedopt/model_view/marked_layers.py",
        "tff_fedopt/model_view/time_distributed.py",
        "tff_fedopt/model_view/view.py",
        "tff_fedopt/models/__init__.py",
        "tff_fedopt/models/adapters.py",
        "tff_fedopt/models/columns.py",
        "tff_fedopt/models/custom_code.py",
        "tff_fedopt/models/emnist.py",
        "tff_fedopt/models/fitted.py",
        "tff_fedopt/models/linear_mlp.py",
        "tff_fedopt/models/model.py",
        "tff_fedopt/models/model_files.py",
        "tff_fedopt/models/objectives.py",
        "tff_fedopt/models/own_data.py",
        "tff_fedopt/models/preprocessors.py",
        "tff_fedopt/models/resnet.py",
        "tff_fedopt/models/tags.py",
        "tff_fedopt/models/tokens.py",
        "tff_fedopt/models/whole.py",
        "tff_fedopt/models/words.py",
        "tff_fedopt/optimizers.py",
        "tff_fedopt/privacy.py",
        "tff_fedopt/schedules.py",
        "tff_fedopt/studies/__init__.py",
        "tff_fedopt/studies/axes.py",
        "tff_fedopt/studies/compare.py",
        "tff_fedopt/studies/figure_data.py",
        "tff_fedopt/studies/figures.py",
        "tff_fedopt/studies/latex.py",
        "tff_fedopt/studies/manifest.py",
        "tff_fedopt/studies/report.py",
        "tff_fedopt/studies/results.py",
        "tff_fedopt/studies/reuse.py",
        "tff_fedopt/studies/search.py",
        "tff_fedopt/studies/sources.py",
        "tff_fedopt/studies/table.py",
        "tff_fedopt/studies/trial.py",
        "tff_fedopt/studies/workers.py",
        "tff_fedopt/support/__init__.py",
        "tff_fedopt/support/aligned.py",
        "tff_fedopt/support/checks.py",
        "tff_fedopt/support/files.py",
        "tff_fedopt/support/installation.py",
        "tff_fedopt/support/internals/__init__.py",
        "tff_fedopt/support/internals/c_api.py",
        "tff_fedopt/support/internals/numba_cache.py",
        "tff_fedopt/support/internals/numba_helpers.py",
        "tff_fedopt/support/internals/of_jax.py",
        "tff_fedopt/support/internals/of_keras.py",
        "tff_fedopt/support/internals/of_tensorflow.py",
        "tff_fedopt/support/memory.py",
        "tff_fedopt/support/options.py",
        "tff_fedopt/support/plugins.py",
        "tff_fedopt/support/progress.py",
        "tff_fedopt/support/seeds.py",
        "tff_fedopt/support/server_state.py",
        "tff_fedopt/support/tensors.py",
        "tff_fedopt/tasks/__init__.py",
        "tff_fedopt/tasks/catalog.py",
        "tff_fedopt/tasks/cifar100_image.py",
        "tff_fedopt/tasks/dealing.py",
        "tff_fedopt/tasks/description.py",
        "tff_fedopt/tasks/digits.py",
        "tff_fedopt/tasks/emnist_autoencoder.py",
        "tff_fedopt/tasks/emnist_character.py",
        "tff_fedopt/tasks/own_files.py",
        "tff_fedopt/tasks/paper.py",
        "tff_fedopt/tasks/pooled.py",
        "tff_fedopt/tasks/shakespeare_character.py",
        "tff_fedopt/tasks/stackoverflow_tag.py",
        "tff_fedopt/tasks/stackoverflow_word.py",
        "tff_fedopt/tasks/synthetic.py",
        "tff_fedopt/tasks/task.py",
        "tff_fedopt/training/__init__.py",
        "tff_fedopt/training/best.py",
        "tff_fedopt/training/checkpoints.py",
        "tff_fedopt/training/client_store.py",
        "tff_fedopt/training/divergence.py",
        "tff_fedopt/training/federation.py",
        "tff_fedopt/training/local_work.py",
        "tff_fedopt/training/rounds.py",
        "tff_fedopt/training/sampling.py",
        "tff_fedopt/training/scoring.py",
        "tff_fedopt/training/simulation.py",
        "tff_fedopt/training/state_files.py",
        "tff_fedopt/training/tables.py",
    ],
    data = ["tff_fedopt/__init__.pyi"],
    imports = ["."],
)

py_binary(
    name = "tff-fedopt",
    srcs = ["tff_fedopt/__main__.py"],
    main = "tff_fedopt/__main__.py",
    deps = [":library"],
)

py_library(
    name = "experiment_parts",
    data = [
        "experiments/flags/claims.full.flags",
        "experiments/flags/claims.reduced.flags",
        "experiments/flags/csv_presets.full.flags",
        "experiments/flags/csv_presets.reduced.flags",
        "experiments/flags/emnist_short.flags",
        "experiments/flags/fednova.full.flags",
        "experiments/flags/fednova.reduced.flags",
        "experiments/flags/fedprox.full.flags",
        "experiments/flags/fedprox.reduced.flags",
        "experiments/flags/reddi.full.flags",
        "experiments/flags/reddi.reduced.flags",
        "experiments/flags/scaffold.full.flags",
        "experiments/flags/scaffold.reduced.flags",
    ],
    imports = ["experiments"],
    srcs = [
        "experiments/arms.py",
        "experiments/made_tables.py",
        "experiments/vgg.py",
    ],
    deps = [":library"],
)

py_binary(
    name = "claims",
    srcs = ["experiments/claims.py"],
    main = "experiments/claims.py",
    deps = [":experiment_parts"],
)

py_binary(
    name = "csv_presets",
    srcs = ["experiments/csv_presets.py"],
    main = "experiments/csv_presets.py",
    deps = [":experiment_parts"],
)

py_binary(
    name = "fednova",
    srcs = ["experiments/fednova.py"],
    main = "experiments/fednova.py",
    deps = [":experiment_parts"],
)

py_binary(
    name = "fedprox",
    srcs = ["experiments/fedprox.py"],
    main = "experiments/fedprox.py",
    deps = [":experiment_parts"],
)

py_binary(
    name = "reddi",
    srcs = ["experiments/reddi.py"],
    main = "experiments/reddi.py",
    deps = [":experiment_parts"],
)

py_binary(
    name = "scaffold",
    srcs = ["experiments/scaffold.py"],
    main = "experiments/scaffold.py",
    deps = [":experiment_parts"],
)

py_binary(
    name = "table_defaults",
    srcs = ["experiments/table_defaults.py"],
    main = "experiments/table_defaults.py",
    deps = [":experiment_parts"],
)

py_binary(
    name = "trainer",
    srcs = ["experiments/trainer.py"],
    main = "experiments/trainer.py",
    deps = [":experiment_parts"],
)

py_library(
    name = "test_helpers",
    srcs = [
        "tests/conftest.py",
        "tests/helpers.py",
        "tests/keras_cases.py",
        "tests/quadratics.py",
        "tests/run_pytest.py",
        "tests/stored_inputs.py",
        "tests/toy_run.py",
    ],
    imports = ["tests"],
    deps = [":library"],
)

py_test(
    name = "test_safe_aggregation",
    main = "tests/run_pytest.py",
    srcs = [
        "tests/run_pytest.py",
        "tests/aggregators/test_safe_aggregation.py",
    ],
    args = ["tests/aggregators/test_safe_aggregation.py"],
    deps = [":test_helpers"],
)

py_test(
    name = "test_baselines",
    main = "tests/run_pytest.py",
    srcs = [
        "tests/run_pytest.py",
        "tests/algorithms/test_baselines.py",
    ],
    args = ["tests/algorithms/test_baselines.py"],
    deps = [":test_helpers"],
)

py_test(
    name = "test_closed_forms",
    main = "tests/run_pytest.py",
    srcs = [
        "tests/run_pytest.py",
        "tests/algorithms/test_closed_forms.py",
    ],
    args = ["tests/algorithms/test_closed_forms.py"],
    deps = [":test_helpers"],
)

py_test(
    name = "test_combinations",
    main = "tests/run_pytest.py",
    srcs = [
        "tests/run_pytest.py",
        "tests/algorithms/test_combinations.py",
    ],
    args = ["tests/algorithms/test_combinations.py"],
    deps = [":test_helpers"],
)

py_test(
    name = "test_corrected_adam",
    main = "tests/run_pytest.py",
    srcs = [
        "tests/run_pytest.py",
        "tests/algorithms/test_corrected_adam.py",
    ],
    args = ["tests/algorithms/test_corrected_adam.py"],
    deps = [":test_helpers"],
)

py_test(
    name = "test_embeddings",
    main = "tests/run_pytest.py",
    srcs = [
        "tests/run_pytest.py",
        "tests/algorithms/test_embeddings.py",
    ],
    args = ["tests/algorithms/test_embeddings.py"],
    deps = [":test_helpers"],
)

py_test(
    name = "test_optimizers",
    main = "tests/run_pytest.py",
    srcs = [
        "tests/run_pytest.py",
        "tests/algorithms/test_optimizers.py",
    ],
    args = ["tests/algorithms/test_optimizers.py"],
    deps = [":test_helpers"],
)

py_test(
    name = "test_cluster",
    main = "tests/run_pytest.py",
    srcs = [
        "tests/run_pytest.py",
        "tests/backends/cluster/test_cluster.py",
    ],
    args = ["tests/backends/cluster/test_cluster.py"],
    deps = [":test_helpers"],
)

py_test(
    name = "test_backends_agree",
    main = "tests/run_pytest.py",
    srcs = [
        "tests/run_pytest.py",
        "tests/backends/test_backends_agree.py",
    ],
    args = ["tests/backends/test_backends_agree.py"],
    deps = [":test_helpers"],
)

py_test(
    name = "test_tff_programs",
    main = "tests/run_pytest.py",
    srcs = [
        "tests/run_pytest.py",
        "tests/backends/test_tff_programs.py",
    ],
    args = ["tests/backends/test_tff_programs.py"],
    deps = [":test_helpers"],
)

py_test(
    name = "test_changed_rows",
    main = "tests/run_pytest.py",
    srcs = [
        "tests/run_pytest.py",
        "tests/backends/threads/test_changed_rows.py",
    ],
    args = ["tests/backends/threads/test_changed_rows.py"],
    deps = [":test_helpers"],
)

py_test(
    name = "test_layer_kernels",
    main = "tests/run_pytest.py",
    srcs = [
        "tests/run_pytest.py",
        "tests/backends/threads/test_layer_kernels.py",
    ],
    args = ["tests/backends/threads/test_layer_kernels.py"],
    deps = [":test_helpers"],
)

py_test(
    name = "test_native_ops",
    main = "tests/run_pytest.py",
    srcs = [
        "tests/run_pytest.py",
        "tests/backends/threads/test_native_ops.py",
    ],
    args = ["tests/backends/threads/test_native_ops.py"],
    deps = [":test_helpers"],
)

py_test(
    name = "test_threads_backend",
    main = "tests/run_pytest.py",
    srcs = [
        "tests/run_pytest.py",
        "tests/backends/threads/test_threads_backend.py",
    ],
    args = ["tests/backends/threads/test_threads_backend.py"],
    deps = [":test_helpers"],
)

py_test(
    name = "test_lowering_rules",
    main = "tests/run_pytest.py",
    srcs = [
        "tests/run_pytest.py",
        "tests/backends/xla/test_lowering_rules.py",
    ],
    args = ["tests/backends/xla/test_lowering_rules.py"],
    deps = [":test_helpers"],
)

py_test(
    name = "test_xla_backend",
    main = "tests/run_pytest.py",
    srcs = [
        "tests/run_pytest.py",
        "tests/backends/xla/test_xla_backend.py",
    ],
    args = ["tests/backends/xla/test_xla_backend.py"],
    deps = [":test_helpers"],
)

py_test(
    name = "test_export",
    main = "tests/run_pytest.py",
    srcs = [
        "tests/run_pytest.py",
        "tests/bundle/test_export.py",
    ],
    args = ["tests/bundle/test_export.py"],
    deps = [":test_helpers"],
)

py_test(
    name = "test_trainer",
    main = "tests/run_pytest.py",
    srcs = [
        "tests/run_pytest.py",
        "tests/cli/test_trainer.py",
    ],
    args = ["tests/cli/test_trainer.py"],
    deps = [":test_helpers"],
)

py_test(
    name = "test_train",
    main = "tests/run_pytest.py",
    srcs = [
        "tests/run_pytest.py",
        "tests/commands/test_train.py",
    ],
    args = ["tests/commands/test_train.py"],
    deps = [":test_helpers"],
)

py_test(
    name = "test_csv",
    main = "tests/run_pytest.py",
    srcs = [
        "tests/run_pytest.py",
        "tests/data/test_csv.py",
    ],
    args = ["tests/data/test_csv.py"],
    deps = [":test_helpers"],
)

py_test(
    name = "test_official_files",
    main = "tests/run_pytest.py",
    srcs = [
        "tests/run_pytest.py",
        "tests/data/test_official_files.py",
    ],
    args = ["tests/data/test_official_files.py"],
    deps = [":test_helpers"],
)

py_test(
    name = "test_own_data",
    main = "tests/run_pytest.py",
    srcs = [
        "tests/run_pytest.py",
        "tests/data/test_own_data.py",
    ],
    args = ["tests/data/test_own_data.py"],
    deps = [":test_helpers"],
)

py_test(
    name = "test_extending",
    main = "tests/run_pytest.py",
    srcs = [
        "tests/run_pytest.py",
        "tests/experiment/test_extending.py",
    ],
    args = ["tests/experiment/test_extending.py"],
    deps = [":test_helpers"],
)

py_test(
    name = "test_faults",
    main = "tests/run_pytest.py",
    srcs = [
        "tests/run_pytest.py",
        "tests/experiment/test_faults.py",
    ],
    args = ["tests/experiment/test_faults.py"],
    deps = [":test_helpers"],
)

py_test(
    name = "test_settings",
    main = "tests/run_pytest.py",
    srcs = [
        "tests/run_pytest.py",
        "tests/experiment/test_settings.py",
    ],
    args = ["tests/experiment/test_settings.py"],
    deps = [":test_helpers"],
)

py_test(
    name = "test_stored",
    main = "tests/run_pytest.py",
    srcs = [
        "tests/run_pytest.py",
        "tests/experiment/test_stored.py",
    ],
    args = ["tests/experiment/test_stored.py"],
    deps = [":test_helpers"],
)

py_test(
    name = "test_randomness",
    main = "tests/run_pytest.py",
    srcs = [
        "tests/run_pytest.py",
        "tests/graphs/test_randomness.py",
    ],
    args = ["tests/graphs/test_randomness.py"],
    deps = [":test_helpers"],
)

py_test(
    name = "test_processes",
    main = "tests/run_pytest.py",
    srcs = [
        "tests/run_pytest.py",
        "tests/learning/test_processes.py",
    ],
    args = ["tests/learning/test_processes.py"],
    deps = [":test_helpers"],
)

py_test(
    name = "test_differential",
    main = "tests/run_pytest.py",
    srcs = [
        "tests/run_pytest.py",
        "tests/model_view/test_differential.py",
    ],
    args = ["tests/model_view/test_differential.py"],
    deps = [":test_helpers"],
)

py_test(
    name = "test_keras_models",
    main = "tests/run_pytest.py",
    srcs = [
        "tests/run_pytest.py",
        "tests/model_view/test_keras_models.py",
    ],
    args = ["tests/model_view/test_keras_models.py"],
    deps = [":test_helpers"],
)

py_test(
    name = "test_fine_tuning",
    main = "tests/run_pytest.py",
    srcs = [
        "tests/run_pytest.py",
        "tests/models/test_fine_tuning.py",
    ],
    args = ["tests/models/test_fine_tuning.py"],
    deps = [":test_helpers"],
)

py_test(
    name = "test_hub_examples",
    main = "tests/run_pytest.py",
    srcs = [
        "tests/run_pytest.py",
        "tests/models/test_hub_examples.py",
    ],
    args = ["tests/models/test_hub_examples.py"],
    deps = [":test_helpers"],
)

py_test(
    name = "test_own_models",
    main = "tests/run_pytest.py",
    srcs = [
        "tests/run_pytest.py",
        "tests/models/test_own_models.py",
    ],
    args = ["tests/models/test_own_models.py"],
    deps = [":test_helpers"],
)

py_test(
    name = "test_reports",
    main = "tests/run_pytest.py",
    srcs = [
        "tests/run_pytest.py",
        "tests/studies/test_reports.py",
    ],
    args = ["tests/studies/test_reports.py"],
    deps = [":test_helpers"],
)

py_test(
    name = "test_studies",
    main = "tests/run_pytest.py",
    srcs = [
        "tests/run_pytest.py",
        "tests/studies/test_studies.py",
    ],
    args = ["tests/studies/test_studies.py"],
    deps = [":test_helpers"],
)

py_test(
    name = "test_installation",
    main = "tests/run_pytest.py",
    srcs = [
        "tests/run_pytest.py",
        "tests/support/test_installation.py",
    ],
    args = ["tests/support/test_installation.py"],
    deps = [":test_helpers"],
)

py_test(
    name = "test_internals",
    main = "tests/run_pytest.py",
    srcs = [
        "tests/run_pytest.py",
        "tests/support/test_internals.py",
    ],
    args = ["tests/support/test_internals.py"],
    deps = [":test_helpers"],
)

py_test(
    name = "test_numba_cache",
    main = "tests/run_pytest.py",
    srcs = [
        "tests/run_pytest.py",
        "tests/support/test_numba_cache.py",
    ],
    args = ["tests/support/test_numba_cache.py"],
    deps = [":test_helpers"],
)

py_test(
    name = "test_paper_tasks",
    main = "tests/run_pytest.py",
    srcs = [
        "tests/run_pytest.py",
        "tests/tasks/test_paper_tasks.py",
    ],
    args = ["tests/tasks/test_paper_tasks.py"],
    deps = [":test_helpers"],
)

py_test(
    name = "test_docs",
    main = "tests/run_pytest.py",
    srcs = [
        "tests/run_pytest.py",
        "tests/test_docs.py",
    ],
    args = ["tests/test_docs.py"],
    deps = [":test_helpers"],
)

py_test(
    name = "test_interface",
    main = "tests/run_pytest.py",
    srcs = [
        "tests/run_pytest.py",
        "tests/test_interface.py",
    ],
    args = ["tests/test_interface.py"],
    deps = [":test_helpers"],
)

py_test(
    name = "test_project",
    main = "tests/run_pytest.py",
    srcs = [
        "tests/run_pytest.py",
        "tests/test_project.py",
    ],
    args = ["tests/test_project.py"],
    deps = [":test_helpers"],
)

py_test(
    name = "test_round_loop",
    main = "tests/run_pytest.py",
    srcs = [
        "tests/run_pytest.py",
        "tests/training/test_round_loop.py",
    ],
    args = ["tests/training/test_round_loop.py"],
    deps = [":test_helpers"],
)

py_test(
    name = "test_scoring",
    main = "tests/run_pytest.py",
    srcs = [
        "tests/run_pytest.py",
        "tests/training/test_scoring.py",
    ],
    args = ["tests/training/test_scoring.py"],
    deps = [":test_helpers"],
)

py_test(
    name = "test_simulate_in_pieces",
    main = "tests/run_pytest.py",
    srcs = [
        "tests/run_pytest.py",
        "tests/training/test_simulate_in_pieces.py",
    ],
    args = ["tests/training/test_simulate_in_pieces.py"],
    deps = [":test_helpers"],
)
