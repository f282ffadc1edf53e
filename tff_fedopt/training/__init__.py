"""The round loop and what it keeps. Nothing here imports TensorFlow."""
