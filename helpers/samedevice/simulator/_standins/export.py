"""`torch.export` and other tracers that run on fake tensors.

A fake CUDA tensor aborts a CPU build of PyTorch, so they trace on what looks like the CPU.
"""

from functools import wraps
from typing import Any

import torch

from .._machine import HOST, places_hidden
from .._patches import Patches


def _wrap_export(export: Any) -> Any:
    @wraps(export)
    def with_gpu_in_graph(*args: Any, **kwargs: Any) -> Any:
        with places_hidden():
            program = export(*args, **kwargs)
        inputs = torch.utils._pytree.tree_leaves(program.example_inputs)
        gpu = next((x.device for x in inputs if isinstance(x, torch.Tensor) and x.is_cuda), None)
        if gpu is not None:  # a real export would have written `x.device` as that GPU
            for node in program.graph.nodes:
                node.args, node.kwargs = torch.fx.node.map_aggregate(
                    (node.args, node.kwargs),
                    lambda value: (
                        gpu if isinstance(value, torch.device) and value == HOST else value
                    ),
                )
            program.graph_module.recompile()
        return program

    return with_gpu_in_graph


def install(patches: Patches) -> None:
    converter = "torch._subclasses.fake_tensor.FakeTensorConverter"
    patches.wrap(converter, "from_real_tensor", places_hidden())
    patches.wrap("torch.export", "export", _wrap_export)
