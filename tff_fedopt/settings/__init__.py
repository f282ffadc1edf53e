"""Every setting of a run, without TensorFlow, so that help and mistakes come at once."""
