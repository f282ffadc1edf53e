"""Products and pooling in 16-bit floats, on a CPU without instructions for them.

TensorFlow then takes tens of times as long as in float32, which those instructions also add in.
"""

import functools
import re

import tensorflow as tf

from tff_fedopt.graphs.editing import Editor

_FEATURES = {tf.bfloat16: "avx512bf16", tf.float16: "avx512fp16"}
_OPS = re.compile("Conv[23]D|DepthwiseConv2d|(Batch)?MatMul|Einsum|(Max|Avg)Pool(?!.*Argmax)")


def widen(body: Editor) -> None:
    @functools.cache
    def widened(source: str) -> str:
        if source.startswith("^") or body.spec(source).dtype not in _FEATURES:
            return source
        return body.add(functools.partial(tf.cast, dtype=tf.float32), [source])[0]

    for node in [node for node in body.nodes if _OPS.match(node.op) and "T" in node.attr]:
        dtype = tf.as_dtype(node.attr["T"].type)
        if dtype in _FEATURES and not _is_native(dtype):
            wide = body.add_like(node, list(map(widened, node.input)))
            for name in {"T", "TInput"} & wide.attr.keys():
                wide.attr[name].type = tf.float32.as_datatype_enum
            narrow = functools.partial(tf.cast, dtype=dtype)
            body.replace(node, *body.add(narrow, [body.output(wide)]))


def _is_native(dtype: tf.DType) -> bool:
    from llvmlite import binding

    return bool(binding.get_host_cpu_features().get(_FEATURES[dtype]))
