"""TensorFlow sessions set up for many short runs on one core each."""

import tensorflow as tf

from tff_fedopt.graphs import nodes
from tff_fedopt.support.internals import of_tensorflow

_HEAVY_OPS = ("Conv2D", "Conv3D", "DepthwiseConv", "MaxPool", "AvgPool", "FusedBatchNorm")
_HEAVY_MATRIX_SIZE = 100_000
_SPLIT_SIZE, _PARTS = 500_000, 2


def config_for(graph_def: tf.compat.v1.GraphDef, alone: bool) -> tf.compat.v1.ConfigProto:
    """No sum may depend on the number of threads, so a graph runs on the calling thread.

    Only one that runs `alone` splits its large ops, and always into as many parts.

    The single-threaded executor costs least per op, but only the default one, which lowers loops
    into the graph, gets oneDNN's kernels inside them. So heavy graphs take the default.
    """
    is_split = alone and any(_size(node) >= _SPLIT_SIZE for node in graph_def.node)
    config = tf.compat.v1.ConfigProto(
        intra_op_parallelism_threads=_PARTS if is_split else 1,
        inter_op_parallelism_threads=-1,
        device_count={"GPU": 0},
    )
    rewrites = config.graph_options.rewrite_options
    rewrites.meta_optimizer_iterations = rewrites.ONE
    # These take long, and rounds are no faster for them.
    rewrites.layout_optimizer = rewrites.implementation_selector = rewrites.OFF
    rewrites.memory_optimization, rewrites.disable_tfg_optimizer = rewrites.NO_MEM_OPT, True
    if not any(node.op.endswith("While") for node in nodes.every_node(graph_def)):
        # Optimising would not repay its time, and would keep a copy of the initial weights.
        rewrites.disable_meta_optimizer = True
        config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
    functions = graph_def.library.function
    if not any(_is_heavy(node) for function in functions for node in function.node_def):
        config.experimental.executor_type = of_tensorflow.SINGLE_THREADED_EXECUTOR
        rewrites.remapping = rewrites.OFF  # it makes fused ops that only oneDNN implements
    return config


def _is_heavy(node: nodes.Node) -> bool:
    if "MatMul" in node.op:
        return _size(node) >= _HEAVY_MATRIX_SIZE
    return any(kind in node.op for kind in _HEAVY_OPS)


def _size(node: nodes.Node) -> int:
    shapes = nodes.shapes_attr(node)
    return max((shape.num_elements() or 0 for shape in shapes), default=0)
