"""A task is data, a model, metrics and tuned settings. None imports TensorFlow until loaded."""
