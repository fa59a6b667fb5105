"""Saves the networks with MegEngine's own answers: `$MEGENGINE_PYTHON record.py FOLDER [NAME ...]`.

Each network is saved in each of its forms, as NAME.FORM.mge or NAME.traced.tm, beside an .npz of its inputs and
outputs. The folder `fixtures` holds a selection of these files. NCHW88 is saved only if its network is named.
"""

import sys
from pathlib import Path

import megengine as mge
import numpy as np
from megengine.core.tensor.megbrain_graph import load_graph
from megengine.traced_module import trace_module
from megengine.utils.comp_graph_tools import GraphInference, get_oprs_seq
from networks import CASES

FUSED = {"enable_fuse_conv_bias_nonlinearity": True}
DUMPS = {
    "default": {},
    "inner": {},
    "kept": {"optimize_for_inference": False, "no_change_graph": True},
    "v1": {"optimize_for_inference": False, "dump_format": "FBS"},
    "nchw44": {"enable_nchw44": True, **FUSED},
    "nchw44_dot": {"enable_nchw44_dot": True, **FUSED},
    "nchw88": {"enable_nchw88": True, **FUSED},
    "tested": {"input_data": ["#rand(0, 1)"], "no_assert": False},
    "unnamed": {"keep_var_name": 0},
}
PROTOCOLS = {"tm": 4, "tm5": 5}


def save_traced(network, inputs, path, protocol):
    mge.save(trace_module(network, *map(mge.Tensor, inputs)), str(path), pickle_protocol=protocol)
    module = mge.load(str(path))
    fed = {node.name: x for node, x in zip(module.graph.inputs[1:], inputs)}  # noqa: B905 - Python 3.9
    results = module(*map(mge.Tensor, inputs))
    return fed, {node.name: results[index].numpy() for index, node in enumerate(module.graph.outputs)}


def save_dumped(network, inputs, path, settings):
    traced = mge.jit.trace(lambda *tensors: network(*tensors), symbolic=True, capture_as_const=True)
    count = len(traced(*map(mge.Tensor, inputs)))
    fed = {f"x{index}": x for index, x in enumerate(inputs)}
    names = {"arg_names": list(fed), "output_names": [f"y{index}" for index in range(count)]}
    # A graph with test cases, or without names, cannot be asked by name. Its plain twin answers for it.
    answering = {} if {"input_data", "keep_var_name"} & set(settings) else settings
    traced.dump(str(path), **names, **answering)
    answers = GraphInference(str(path)).run(inp_dict=fed)
    if answering is not settings:
        traced.dump(str(path), **names, **settings)
    return fed, answers


def inner_values(path, fed):
    """Every computed variable that has a name to itself."""
    operators = get_oprs_seq(load_graph(str(path)).output_vars_list)
    names = [operator.outputs[0].name for operator in operators if operator.inputs]
    return GraphInference(str(path), [name for name in names if names.count(name) == 1]).run(inp_dict=fed)


def record(folder, name, form):
    make, inputs, _ = CASES[name]
    np.random.seed(1)
    if form in PROTOCOLS:
        path = folder / f"{name}.traced.tm"
        fed, answers = save_traced(make(), inputs, path, PROTOCOLS[form])
    else:
        path = folder / (f"{name}.mge" if form == "inner" else f"{name}.{form}.mge")
        fed, answers = save_dumped(make(), inputs, path, DUMPS[form])
    arrays = {f"in:{key}": x for key, x in fed.items()} | {f"out:{key}": y for key, y in answers.items()}
    if form == "inner":
        arrays |= {f"inner:{key}": value for key, value in inner_values(path, fed).items()}
    np.savez_compressed(path.with_suffix(".npz"), **arrays)


if __name__ == "__main__":
    mge.config.async_level = 0  # running ahead, MegEngine sometimes answers F.gather wrongly
    for name in sys.argv[2:] or CASES:
        for form in CASES[name][2]:
            # On some CPUs, MegEngine hangs or crashes when it runs NCHW88. `fixtures` has that form's answers.
            if form != "nchw88" or sys.argv[2:]:
                record(Path(sys.argv[1]), name, form)
