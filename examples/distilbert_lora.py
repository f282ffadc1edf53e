"""DistilBERT with LoRA learns the topics of Stack Exchange authors' sentences. Needs the hub extra.

python examples/distilbert_lora.py FOLDER    # which has, or is to get, TFF's stackoverflow.sqlite
"""

import sys

import tff_fedopt

# isort: split
import keras
import keras_hub
import numpy as np
import pandas as pd
import tensorflow_federated as tff

PRESET = "hf://distilbert/distilbert-base-uncased"
AUTHORS, TOPICS, TOKENS = 700, 4, 24


def distilbert(shape, outputs, pretrained=True):
    """Also for --model. It brings its tokenizer, which then runs only once."""
    model = keras_hub.models.TextClassifier.from_preset(
        PRESET, num_classes=outputs, dropout=0.0, load_weights=pretrained
    )
    model.preprocessor.sequence_length = TOKENS
    if pretrained:
        model.backbone.enable_lora(2)
    model.pooled_dense.trainable = False  # it has more weights than all the adapters
    return model


def standardised(model, texts):
    """Sentences' features share a large mean, which would swamp a few rounds of learning."""
    features = model.backbone.predict(model.preprocessor(texts), verbose=0)[:, 0]
    scale = 1 / features.std(0)
    model.pooled_dense.set_weights([np.diag(scale), -features.mean(0) * scale])
    model.output_dense.kernel.assign(0 * model.output_dense.kernel)
    return model


def sentences(folder):
    """Up to six of each author's, tagged with just one of the commonest tags."""
    splits = tff.simulation.datasets.stackoverflow.load_data(cache_dir=folder)
    rows = pd.DataFrame(
        {
            "split": split,
            "author": author,
            "text": row["tokens"].decode(),
            "tags": row["tags"].decode().split("|"),
        }
        for split, data in zip(("train", "validation", "test"), splits, strict=True)
        for author in data.client_ids[:AUTHORS]
        for row in data.create_tf_dataset_for_client(author).take(60).as_numpy_iterator()
    )
    tags = rows.explode("tags")
    authors = tags[tags["split"] == "train"].groupby("tags")["author"].nunique()
    topics = tags[tags["tags"].isin(authors.nlargest(TOPICS).index)].rename(
        columns={"tags": "topic"}
    )
    topics = topics[~topics.index.duplicated(keep=False) & (topics["text"].str.len() > 40)]
    return topics.sample(frac=1, random_state=0).groupby(["split", "author"]).head(6)


def main(folder):
    keras.utils.set_random_seed(0)
    rows = sentences(folder)
    train, validation, test = (
        rows.loc[rows["split"] == split, ["author", "text", "topic"]]
        for split in ("train", "validation", "test")
    )
    study = {"clients": train, "validation": validation, "test": test, "seeds": [0]}
    study |= {"client_column": "author", "label_column": "topic", "client_learning_rate": 0.03}
    study |= {"total_rounds": 8, "rounds_per_eval": 8, "clients_per_round": 8}
    for name, rivals, tune in ("lora", ["fedavg", "fedadam"], 2), ("scratch", ["fedadam"], None):
        model = distilbert((), TOPICS, pretrained=name == "lora")
        model = standardised(model, list(train["text"][:64]))
        options = {"algorithms": rivals, "tune": tune, "study_name": f"distilbert_{name}"}
        print(tff_fedopt.compare(model=model, **study, **options), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
