import collections
import contextlib
import io
import pickle
import random

import pytest

from converter.errors import UnreadableModelError, UnsupportedModelError
from converter_frontends.common.pickles import PERSISTENT, Global, Record, unpickle

PLAIN = {"numbers": [0, -1, 300, 2**70, 0.5, True, None], ("a", 1): ((), (1,), (1, 2, 3, 4)), "é" * 300: {}}


def read(data, allowed=lambda name: True):
    return unpickle(io.BytesIO(data), allowed, "the file")


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_plain_data_reads_as_itself(protocol):
    assert read(pickle.dumps(PLAIN, protocol)) == PLAIN


def test_objects_become_records_and_keep_their_cycles():
    mapping = collections.OrderedDict(size=3)
    mapping["self"], mapping.note = mapping, "kept"
    record = read(pickle.dumps(mapping))
    assert record.kind == Global("collections", "OrderedDict")
    assert (record.entries, record.state) == ({"size": 3, "self": record}, {"note": "kept"})


def test_bytes_stay_in_the_stream():
    data = pickle.dumps([b"weights" * 20_000])
    (span,) = read(data)
    assert data[span.offset : span.offset + span.length] == b"weights" * 20_000


def test_persistent_ids_and_consecutive_pickles():
    stream = io.BytesIO(b"\x80\x02K\x07Q." + pickle.dumps("next"))
    first, second = (unpickle(stream, lambda name: False, "the file") for _ in range(2))
    assert isinstance(first, Record)
    assert (first.kind, first.args, second) == (PERSISTENT, (7,), "next")


def test_a_global_that_is_not_allowed_is_named():
    with pytest.raises(UnsupportedModelError, match=r"builtins\.print"):
        read(pickle.dumps(print), lambda name: name.module == "collections")


@pytest.mark.parametrize(
    "data",
    [b"\x80\x04\x8e" + (2**60).to_bytes(8, "little"), b"\x80\x04})" + b"\x85" * 100_000 + b"Ns.", b"\x80\x04N"],
    ids=["huge length", "deep key", "no end"],
)
def test_what_would_exhaust_the_machine_is_refused(data):
    with pytest.raises(UnreadableModelError, match="truncated or corrupt"):
        read(data)


def test_changed_bytes_raise_only_our_errors():
    data, generator = pickle.dumps([PLAIN, collections.OrderedDict(a=b"x"), {1, 2}]), random.Random(0)
    for _ in range(2000):
        changed = bytearray(data)
        changed[generator.randrange(len(data))] = generator.randrange(256)
        with contextlib.suppress(UnreadableModelError):
            read(bytes(changed))


@pytest.mark.parametrize("data", [b"NNa.", b"NNNs.", b"}]Ns.", b"NNb.", b"N)R."])
def test_an_opcode_applied_to_the_wrong_type_is_damage(data):
    with pytest.raises(UnreadableModelError, match=r"wrong type|not hashable"):
        read(data)
