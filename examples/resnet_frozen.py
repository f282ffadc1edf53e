"""A new head on ResNet-18's frozen trunk learns CIFAR-100 from its clients. Needs the hub extra.

python examples/resnet_frozen.py FOLDER    # which has, or is to get, TFF's cifar100.sqlite
"""

import sys

import tff_fedopt

# isort: split
import keras
import keras_hub
import tensorflow_federated as tff

PRESET = "hf://timm/resnet18.a1_in1k"
PIXELS = 64  # it was trained on 224, which takes twelve times as long


def resnet(*, pretrained=True):
    trunk = keras_hub.models.Backbone.from_preset(PRESET, load_weights=pretrained)
    trunk.trainable = not pretrained
    scaling = keras_hub.layers.ImageConverter.from_preset(PRESET)
    model = keras.Sequential(
        [
            keras.Input((32, 32, 3)),
            keras.layers.Resizing(PIXELS, PIXELS),
            keras.layers.Rescaling(scaling.scale, scaling.offset),
            trunk,
            keras.layers.GlobalAveragePooling2D(),
            keras.layers.Dense(100, kernel_initializer="zeros"),
        ]
    )
    model.compile(loss=keras.losses.SparseCategoricalCrossentropy(True), metrics=["accuracy"])
    return model


def main(folder):
    train, test = (
        data.preprocess(lambda rows: rows.map(lambda row: (row["image"], row["label"])))
        for data in tff.simulation.datasets.cifar100.load_data(cache_dir=folder)
    )
    study = {"clients": train, "test": test, "seeds": [0], "client_learning_rate": 0.01}
    study |= {"total_rounds": 12, "rounds_per_eval": 12, "clients_per_round": 4}
    rivals = ["fedavg", "fedadam"]
    print(
        tff_fedopt.compare(model=resnet(), **study, algorithms=rivals, tune=3, study_name="resnet")
    )
    keras.utils.set_random_seed(0)
    scratch = resnet(pretrained=False)
    print(
        tff_fedopt.compare(
            model=scratch, **study, algorithms=["fedadam"], study_name="resnet_scratch"
        )
    )


if __name__ == "__main__":
    main(sys.argv[1])
