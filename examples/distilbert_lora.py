"""DistilBERT with LoRA learns the topics of Stack Exchange authors' sentences. Needs the hub extra.

python examples/distilbert_lora.py FOLDER    # which has, or is to get, TFF's stackoverflow.sqlite
"""

import sys
from pathlib import Path

import tff_fedopt

# isort: split
import keras_hub
import pandas as pd
import tensorflow_federated as tff

PRESET = "hf://distilbert/distilbert-base-uncased"
AUTHORS, TOPICS, TOKENS = 700, 4, 24


def distilbert(shape, outputs, pretrained=True):
    """For --model. It brings its tokenizer, which then runs only once."""
    model = keras_hub.models.TextClassifier.from_preset(
        PRESET, num_classes=outputs, hidden_dim=32, dropout=0.0, load_weights=pretrained
    )
    model.preprocessor.sequence_length = TOKENS
    if pretrained:
        model.backbone.enable_lora(2)
    return model


def sentences(folder):
    """Up to eight of each author's, tagged with just one of the commonest tags."""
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
    return topics.sample(frac=1, random_state=0).groupby(["split", "author"]).head(8)


def main(folder):
    Path("runs").mkdir(exist_ok=True)
    sentences(folder).to_csv("runs/topics.csv", index=False)
    study = {
        "task": "csv",
        "data_path": "runs/topics.csv",
        "model": f"{__file__}:distilbert",
        "text_columns": "text",
        "label_column": "topic",
        "client_column": "author",
        "split_column": "split",
        "total_rounds": 12,
        "rounds_per_eval": 12,
        "clients_per_round": 6,
        "seeds": [0],
    }
    rivals = ["fedavg", "fedadam"]
    print(tff_fedopt.compare(**study, algorithms=rivals, tune=3, study_name="distilbert"))
    study |= {"distilbert.pretrained": False, "server_learning_rate": 0.001, "workers": 0}
    print(tff_fedopt.compare(**study, algorithms=["fedadam"], study_name="distilbert_scratch"))


if __name__ == "__main__":
    main(sys.argv[1])
