"""Arrays that hold a whole split and never change, so that a device may keep its copy of them."""

import weakref

import numpy as np


class Lasting:
    """Describes such an array for as long as its memory lives, without keeping that alive."""

    def __init__(self, array: np.ndarray, owner: np.ndarray):
        self.address, self.nbytes = array.ctypes.data, array.nbytes
        self.shape, self.dtype, self.strides = array.shape, array.dtype, array.strides
        self._owner, self._offset = weakref.ref(owner), self.address - owner.ctypes.data

    def array(self) -> np.ndarray:
        return np.ndarray(self.shape, self.dtype, self._owner(), self._offset)


_by_owner: dict[int, Lasting] = {}


def mark(array: np.ndarray) -> None:
    array.flags.writeable = False
    owner = _owner(array)
    is_plain = array.size and array.flags.c_contiguous and owner.flags.c_contiguous
    if is_plain and id(owner) not in _by_owner:
        _by_owner[id(owner)] = Lasting(array, owner)
        weakref.finalize(owner, _by_owner.pop, id(owner))


def place(array: np.ndarray) -> tuple[Lasting, int] | None:
    """The marked array that `array` is a run of rows of, and the first of those."""
    whole = _by_owner.get(id(_owner(array)))
    if whole is None or array.flags.writeable:
        return None
    if (array.shape[1:], array.dtype, array.strides) != (
        whole.shape[1:],
        whole.dtype,
        whole.strides,
    ):
        return None
    if not len(array):
        return whole, 0
    row, rest = divmod(array.ctypes.data - whole.address, whole.strides[0])
    return (whole, row) if not rest and 0 <= row <= whole.shape[0] - len(array) else None


def _owner(array: np.ndarray) -> np.ndarray:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array
