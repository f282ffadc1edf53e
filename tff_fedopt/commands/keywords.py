"""Each flag as a keyword, for editors and type checkers. Made by `make reference`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, TypedDict


class _Settings(TypedDict, total=False):
    task: str | None
    algorithm: str
    total_rounds: int
    rounds_per_eval: int
    rounds_per_checkpoint: int
    num_validation_examples: int | None
    per_client_metrics: bool
    root_output_dir: str | Path
    backend: Literal["auto", "threads", "xla", "stock"]
    threads: int | None
    client_datasets_random_seed: int | None
    clients_per_round: int
    sampling: Literal["uniform", "size", "poisson"]
    client_dropout: float
    availability_groups: int
    rounds_per_turn: int
    client_batch_size: int
    client_epochs_per_round: int
    client_max_epochs: int | None
    client_max_steps: int | None
    max_elements_per_client: int | None
    straggler_fraction: float
    drop_stragglers: bool
    centralised: bool
    initial_weights: str | Path | None
    patience: int | None
    proximal_strength: float
    proximal_adaptive: bool
    scaffold_option: int
    feddyn_alpha: float
    fedexp_epsilon: float
    trim_fraction: float
    client_weighting: Literal["examples", "tokens", "uniform"]
    client_optimizer: Literal["sgd", "adam", "yogi", "adagrad"]
    client_sgd_momentum: float
    client_sgd_nesterov: bool
    client_adam_beta_1: float
    client_adam_beta_2: float
    client_adam_epsilon: float
    client_adam_initial_accumulator_value: float
    client_adam_form: Literal["corrected", "keras", "uncorrected"]
    client_adam_amsgrad: bool
    client_yogi_beta1: float
    client_yogi_beta2: float
    client_yogi_epsilon: float
    client_yogi_initial_accumulator_value: float
    client_yogi_form: Literal["corrected", "keras", "uncorrected"]
    client_adagrad_beta_1: float
    client_adagrad_epsilon: float
    client_adagrad_initial_accumulator_value: float
    client_adagrad_form: Literal["corrected", "keras", "uncorrected"]
    client_learning_rate: float | None
    client_lr_schedule: str
    client_lr_warmup_steps: int | None
    client_lr_decay_rate: float
    client_lr_decay_steps: int
    client_lr_staircase: bool
    client_lr_boundaries: Sequence[str | int] | str
    server_optimizer: Literal["sgd", "adam", "yogi", "adagrad"]
    server_sgd_momentum: float
    server_sgd_nesterov: bool
    server_adam_beta_1: float
    server_adam_beta_2: float
    server_adam_epsilon: float
    server_adam_initial_accumulator_value: float
    server_adam_form: Literal["corrected", "keras", "uncorrected"]
    server_adam_amsgrad: bool
    server_yogi_beta1: float
    server_yogi_beta2: float
    server_yogi_epsilon: float
    server_yogi_initial_accumulator_value: float
    server_yogi_form: Literal["corrected", "keras", "uncorrected"]
    server_adagrad_beta_1: float
    server_adagrad_epsilon: float
    server_adagrad_initial_accumulator_value: float
    server_adagrad_form: Literal["corrected", "keras", "uncorrected"]
    server_learning_rate: float | None
    server_lr_schedule: str
    server_lr_warmup_steps: int | None
    server_lr_decay_rate: float
    server_lr_decay_steps: int
    server_lr_staircase: bool
    server_lr_boundaries: Sequence[str | int] | str
    mime_optimizer: Literal["sgd", "adam", "yogi", "adagrad"]
    mime_sgd_momentum: float
    mime_sgd_nesterov: bool
    mime_adam_beta_1: float
    mime_adam_beta_2: float
    mime_adam_epsilon: float
    mime_adam_initial_accumulator_value: float
    mime_adam_form: Literal["corrected", "keras", "uncorrected"]
    mime_adam_amsgrad: bool
    mime_yogi_beta1: float
    mime_yogi_beta2: float
    mime_yogi_epsilon: float
    mime_yogi_initial_accumulator_value: float
    mime_yogi_form: Literal["corrected", "keras", "uncorrected"]
    mime_adagrad_beta_1: float
    mime_adagrad_epsilon: float
    mime_adagrad_initial_accumulator_value: float
    mime_adagrad_form: Literal["corrected", "keras", "uncorrected"]
    diagnostics: bool
    privacy: Literal["none", "dp", "own"]
    dp_epsilon: float | None
    dp_noise_multiplier: float
    dp_delta: float | None
    dp_reproducible: bool
    clipping: Literal["none", "fixed", "adaptive"]
    clipping_norm: float
    clipping_quantile: float
    compression_bits: int | None
    zeroing: Literal["none", "fixed", "adaptive"]
    zeroing_norm: float
    num_clients: int
    partition: str
    partition_alpha: float
    partition_per_client: int
    partition_percent: float
    partition_sigma: float
    holdout: Literal["examples", "clients"]
    validation_fraction: float
    test_fraction: float
    data_seed: int | None
    data_dir: str | Path
    data_url: str
    cache_dir: str | Path | None
    emnist_character_model_id: Literal["cnn_dropout", "cnn", "2nn", "logistic"]
    emnist_character_only_digits: bool
    emnist_autoencoder_only_digits: bool
    cifar100_image_model_id: Literal["resnet18", "resnet34"]
    cifar100_image_crop_height: int
    cifar100_image_crop_width: int
    cifar100_image_distort_train_images: bool
    shakespeare_character_sequence_length: int
    stackoverflow_word_sequence_length: int
    stackoverflow_word_vocab_size: int
    stackoverflow_word_num_out_of_vocab_buckets: int
    stackoverflow_tag_word_vocab_size: int
    stackoverflow_tag_tag_vocab_size: int
    synthetic_num_clients: int
    synthetic_alpha: float
    synthetic_beta: float
    synthetic_iid: bool
    data_path: str | Path | None
    label_column: str | None
    client_column: str | None
    split_column: str | None
    ignore_columns: Sequence[str | int] | str
    categorical_columns: Sequence[str | int] | str
    numeric_columns: Sequence[str | int] | str
    fill_missing: bool
    csv_header: bool | None
    csv_encoding: str
    csv_decimal: Literal["point", "comma"] | None
    csv_dates: Literal["day_first", "month_first"] | None
    csv_last_year: int | None
    text_columns: Sequence[str | int] | str
    text_length: int
    objective: Literal["auto", "classification", "regression"]
    class_weights: Literal["none", "balanced"]
    image_size: int
    tfds_name: str | None


class RunSettings(_Settings, total=False):
    experiment_name: str | None
    scheduler: str | None
    workers: int | None
    seed: int


class StudySettings(_Settings, total=False):
    seeds: Sequence[int] | str
    study_name: str | None
    scheduler: str | None
    workers: int | None
    metric: str | None
    target: float | None
    last_rounds: int | None
    label: Mapping[str, str] | None
    figure_width: float
