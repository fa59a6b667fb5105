"""Works out which value each layer reads. A blob's name refers to its latest write, and some blobs share memory."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from converter.errors import UnreadableModelError, UsageError, suggest

from .net import Definition, Net

# With one bottom, the tops of these layers share its memory. So does the top of a Slice that has only one.
_SHARING = ("Split", "Flatten", "Reshape", "Concat")


class Write(NamedTuple):
    blob: str
    number: int  # counts the writes to this blob, from 0


class Read(NamedTuple):
    """The writes that give a blob its data and its shape.

    They differ if an in-place layer has since changed another blob that shares its memory.
    """

    numbers: Write
    shape: Write


class Step(NamedTuple):
    layer: Definition
    bottoms: list[Read]
    tops: list[Write]


@dataclass
class _Blob:
    write: Write
    memory: list[Write] = field(default_factory=list)  # in-place writes; blobs that share memory share this list
    seen: int = 0  # how many of those writes `write` already includes
    is_read: bool = False

    def current(self) -> Read:
        return Read(self.write if self.seen == len(self.memory) else self.memory[-1], self.write)


class Wiring:
    def __init__(self, net: Net) -> None:
        self._net = net
        self._blobs = {name: _Blob(Write(name, 0)) for name in net.inputs}
        self.steps = [self._connect(layer) for layer in net.layers]

    def _connect(self, layer: Definition) -> Step:
        for name in layer.bottoms:
            if name not in self._blobs:
                raise UnreadableModelError(
                    f"the layer '{layer.name}' (line {layer.message.line}) reads '{name}', "
                    "which no earlier layer writes in the test phase",
                    suggest(name, self._blobs),
                )
            self._blobs[name].is_read = True
        step = Step(layer, [self._blobs[name].current() for name in layer.bottoms], [])
        shares = layer.type in _SHARING or (layer.type == "Slice" and len(layer.tops) == 1)
        for index, name in enumerate(layer.tops):
            earlier = self._blobs.get(name)
            blob = _Blob(Write(name, earlier.write.number + 1 if earlier else 0))
            if shares and len(layer.bottoms) == 1:
                blob.memory = self._blobs[layer.bottoms[0]].memory
            elif earlier and layer.bottoms[index : index + 1] == [name]:
                blob.memory = earlier.memory
                blob.memory.append(blob.write)
            blob.seen = len(blob.memory)
            self._blobs[name] = blob
            step.tops.append(blob.write)
        return step

    def last(self, names: Iterable[str], flag: str) -> dict[str, Read]:
        """What these blobs hold once the whole net has run."""
        found = {}
        for name in names:
            if name not in self._blobs:
                tops = [top for layer in self._net.layers if layer.name == name for top in layer.tops]
                hint = f"that is a layer; name its top, '{tops[0]}'" if tops else suggest(name, self._blobs)
                raise UsageError(f"{flag}: the net has no blob '{name}'", hint)
            found[name] = self._blobs[name].current()
        return found

    def unread(self) -> list[str]:
        """The net's outputs: the blobs that nothing reads, in Caffe's order.

        Unused tops of data layers, such as labels, are left out.
        """
        blobs = self._blobs.items()
        return sorted(
            name for name, blob in blobs if not blob.is_read and (blob.write.number or name not in self._net.fed)
        )

    def needed(self, outputs: Iterable[Read], given: Sequence[Write]) -> tuple[list[Step], set[Write]]:
        """The steps that lead from the inputs and `given` to these outputs, and all that they read."""
        wanted, steps = {write for read in outputs for write in read}, []
        for step in reversed(self.steps):
            if any(top in wanted and top not in given for top in step.tops):
                wanted.update(write for read in step.bottoms for write in read)
                steps.append(step)
        return steps[::-1], wanted
