"""Every task, by name."""

from tff_fedopt.tasks import (
    cifar100_image,
    digits,
    emnist_autoencoder,
    emnist_character,
    own_files,
    shakespeare_character,
    stackoverflow_tag,
    stackoverflow_word,
    synthetic,
)

TASKS = {
    "digits": digits.KIND,
    "emnist_character": emnist_character.KIND,
    "emnist_autoencoder": emnist_autoencoder.KIND,
    "cifar100_image": cifar100_image.KIND,
    "shakespeare_character": shakespeare_character.KIND,
    "stackoverflow_word": stackoverflow_word.KIND,
    "stackoverflow_tag": stackoverflow_tag.KIND,
    "synthetic": synthetic.KIND,
    **own_files.KINDS,
}
