"""Which ops with hidden state a replayed graph may keep."""

import functools
import re

import tensorflow as tf

from tff_fedopt.errors import InputError
from tff_fedopt.graphs import nodes
from tff_fedopt.graphs.nodes import Node

GENERATOR_OPS = re.compile(r"Rng(ReadAnd)?Skip|Stateful(?!PartitionedCall)\w+")
"""Those of a `tf.random.Generator`, whose state is their first input."""
_SAFE = re.compile(
    GENERATOR_OPS.pattern
    + r"""
    # variables
    | VarHandleOp | VarIsInitializedOp | VariableShape | (Read|Assign|AssignAdd|AssignSub)VariableOp
    | Resource(Apply|SparseApply|Scatter|Gather|StridedSliceAssign|CountUpTo)\w*
    | DisableCopyOnRead | DestroyResourceOp | Mutex(V2|Lock) | ConsumeMutexLock
    # tables and tokenizers
    | \w*HashTable\w* | InitializeTable\w* | LookupTable\w* | Sentencepiece\w*
    # queues, as in TFF's decoder of heavy hitters; see `outlives_a_run`
    | \w+QueueV2 | Queue\w+V2
    # tf.data
    | \w*(Dataset|Iterator|SeedGenerator|MemoryCache)\w* | DummyIterationCounter
    # control flow
    | If | Case | While | StatefulPartitionedCall | TensorArray\w* | Stack(Push|Pop|Close)?V2
    # what the program asks for by name: checks, output, files, the clock and Python
    | Assert | CheckNumerics(V2)? | Print(V2)? | \w*Summary\w* | WriteFile | SaveV2 | RestoreV2
    | MergeV2Checkpoints | Timestamp | (Eager)?PyFunc
    # marked only so that TensorFlow does not fold or merge them
    | Empty | DeepCopy | GuaranteeConst | DeviceIndex | StatelessRandomGetAlg | AllCandidateSampler
    """,
    re.VERBOSE,
)
MUTABLE_TABLES = {
    f"Mutable{kind}V2": f"AnonymousMutable{kind}"
    for kind in ("HashTable", "HashTableOfTensors", "DenseHashTable")
}
"""And the forms that start empty in each run, where these would keep another client's entries."""


def outlives_a_run(op: str) -> bool:
    """Whether a session that has run it cannot serve another client."""
    return op.endswith("QueueV2")


@functools.cache
def is_stateful(op: str) -> bool:
    return bool(tf.compat.v1.get_default_graph().op_def_for_type(op).is_stateful)


def require_safe(node: Node) -> None:
    is_unmarked = node.op in ("FractionalMaxPool", "FractionalAvgPool") and not (
        "deterministic" in node.attr and node.attr["deterministic"].b
    )
    if is_unmarked or (is_stateful(node.op) and not _SAFE.fullmatch(node.op)):
        raise InputError(
            f"{nodes.described(node)} keeps hidden state, which would pass from one "
            "client to the next and follow no seed. Use a stateless op in its place."
        )


def calls_python(serialised: bytes) -> bool:
    """Whether any graph within a message has an op that works only in the process that made it."""
    ops = ("PyFunc", "PyFuncStateless", "EagerPyFunc")
    return any(tf.compat.v1.NodeDef(op=op).SerializeToString() in serialised for op in ops)
