"""From settings to the objects that a run needs."""
