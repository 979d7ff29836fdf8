"""Names such as `torch.cuda.FloatTensor`."""

import torch
from torch import Tensor

from .._marks import no_torch_function
from .._places import CPU


def type_name(tensor: Tensor, place: int) -> str:
    with no_torch_function():
        name = torch._C.TensorBase.type(tensor)
    return name if place == CPU else name.replace("torch.", "torch.cuda.", 1)
