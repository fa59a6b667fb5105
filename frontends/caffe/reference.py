"""Runs a net in Caffe: `python reference.py JOB.json`. It imports nothing of ours, and must work on Python 3.6."""

import json
import os
import sys
import tempfile
from typing import Any, Dict

import numpy as np

Arrays = Dict[str, Any]
IMPORT_FAILED = 6
DECLINED = 7


def declarations(inputs: Arrays) -> str:
    """The prototxt text that declares the inputs.

    It uses `input_dim` if possible, since V0 nets accept nothing else.
    """
    text = "".join("input: {}\n".format(json.dumps(name, ensure_ascii=False)) for name in inputs)
    shapes = [array.shape for array in inputs.values()]
    if all(len(shape) == 4 for shape in shapes):
        return text + "".join("input_dim: {}\n".format(size) for shape in shapes for size in shape)
    return text + "".join("input_shape {{ dim: {} }}\n".format(list(shape)) for shape in shapes)


def build(caffe: Any, job: Dict[str, Any], inputs: Arrays) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        prototxt = os.path.join(folder, "net.prototxt")
        with open(prototxt, "w", encoding="utf-8") as file:
            file.write(declarations(inputs) + job["text"])
        net = caffe.Net(prototxt, caffe.TEST, stages=job["stages"])
        if job["weights"]:
            with open(job["weights"], "rb") as weights:
                is_hdf5 = weights.read(4) == b"\x89HDF"
            (net.load_hdf5 if is_hdf5 else net.copy_from)(job["weights"])
    return net


def run(net: Any, job: Dict[str, Any], inputs: Arrays) -> Arrays:
    """Run one layer at a time, since an in-place layer overwrites the value before it."""
    for name, array in inputs.items():
        net.blobs[name].data[...] = array
    answers, pending, keys = {}, job["layers"][::-1], set(job["inner"])
    blob_names = list(net._blob_names)
    for index in range(len(net.layers)):
        net._forward(index, index)
        tops = [blob_names[top] for top in net._top_ids(index)]
        # Caffe adds Input and Split layers of its own, whose tops have other names.
        if pending and tops == pending[-1]["tops"] and net.layers[index].type != "Input":
            for top, key in zip(tops, pending.pop()["keys"]):
                if key in keys:
                    answers["inner:" + key] = np.array(net.blobs[top].data)
    answers.update({"out:" + name: np.array(net.blobs[blob].data) for name, blob in job["outputs"].items()})
    return answers


def decline(reason: str) -> None:
    print(reason, file=sys.stderr)
    sys.exit(DECLINED)


def check_support(caffe: Any, job: Dict[str, Any]) -> None:
    """Exit with a message if this build lacks a layer or a setting. Caffe itself would abort the process."""
    from google.protobuf import text_format

    lacking = sorted({layer["type"] for layer in job["layers"]} - set(caffe.layer_type_list()))
    if lacking:
        decline("this build of Caffe has no {} layer".format(" or ".join(lacking)))
    try:
        text_format.Merge(job["text"], caffe.proto.caffe_pb2.NetParameter())
    except text_format.ParseError as error:
        if "no field named" in str(error):  # ignore other errors: this parser is stricter than Caffe's own
            decline("this build of Caffe lacks a setting: {}".format(error))


def main() -> None:
    with open(sys.argv[1], encoding="utf-8") as file:
        job = json.load(file)
    os.environ.setdefault("GLOG_minloglevel", "2")
    try:
        import caffe
    except ImportError:
        sys.exit(IMPORT_FAILED)
    check_support(caffe, job)
    nets: Dict[Any, Any] = {}
    for paths in job["runs"]:
        with np.load(paths["inputs"]) as archive:
            inputs = dict(archive)
        # Runs of one shape share a net, so that recurrent layers keep their state from one to the next.
        shapes = tuple(array.shape for array in inputs.values())
        net = nets.get(shapes) or build(caffe, job, inputs)
        nets = {shapes: net}
        np.savez(paths["answers"], **run(net, job, inputs))


if __name__ == "__main__":
    main()
