"""Shakespeare's plays as characters; a client is a speaking role."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tff_fedopt.data import database
from tff_fedopt.data.clients import Clients, MappedClients
from tff_fedopt.data.official import OfficialFiles

# In the order of TFF's token numbers, so that models carry over.
CHARACTERS = (
    b"dhlptx@DHLPTX $(,048cgkoswCGKOSW[_#'/37;?bfjnrvzBFJNRVZ\"&*.26:\naeimquyAEIMQUY]!%)-159\r"
)
UNKNOWN, BEGIN, END, VOCABULARY = range(len(CHARACTERS) + 1, len(CHARACTERS) + 5)
_TOKENS = np.full(256, UNKNOWN, np.int32)
_TOKENS[list(CHARACTERS)] = np.arange(len(CHARACTERS)) + 1


def load(official: OfficialFiles, split: str, length: int) -> Clients:
    """(characters, next characters). A speech is padded to whole rows of `length + 1` tokens."""

    def decode(records: Sequence[bytes]) -> tuple[np.ndarray, ...]:
        rows = [np.empty((0, length + 1), np.int32)]
        for speech in database.parse(records, snippets=(tf.string, ()))["snippets"]:
            tokens = np.concatenate([[BEGIN], _TOKENS[np.frombuffer(speech, np.uint8)], [END]])
            rows.append(np.pad(tokens, (0, -len(tokens) % (length + 1))).reshape(-1, length + 1))
        return (np.concatenate(rows, dtype=np.int32),)

    tokens = database.decoded(official, "shakespeare", split, decode, f"-{length}")
    return MappedClients(tokens, lambda rows: (rows[:, :-1], rows[:, 1:]))
