"""`torch.compile` and TorchScript, whose code would not see where tensors are."""

from functools import wraps
from typing import Any

import torch

from .._machine import machine, say_once
from .._marks import place_of, settle, tensors_in
from .._patches import Patches
from .._places import CPU
from .autograd import in_cpp


def _wrap_compile(compile: Any) -> Any:
    @wraps(compile)
    def eagerly(*args: Any, **options: Any) -> Any:
        if machine.running:
            say_once("torch.compile runs eagerly on the simulated GPU: nothing is compiled.")
            options = {"backend": "eager"}
        return compile(*args, **options)

    return eagerly


def _wrap_script_call(call: Any) -> Any:
    def run(script: Any, /, *args: Any, **kwargs: Any) -> Any:
        if (original := getattr(script, "_torchdynamo_inline", None)) is not None:
            return original(*args, **kwargs)
        place = max(map(place_of, tensors_in((args, [*kwargs.values()]))), default=CPU)
        if place == CPU:
            return call(script, *args, **kwargs)
        say_once(
            "Device logic inside scripted modules cannot be simulated: TorchScript sees CPU "
            "tensors, and mixed devices raise nothing there. Check the module before scripting it."
        )
        with in_cpp(place):
            result = call(script, *args, **kwargs)
        for tensor in tensors_in(list(result.values()) if isinstance(result, dict) else result):
            settle(tensor, place)
        return result

    return run


def install(patches: Patches) -> None:
    patches.enter_context(torch.compiler.set_stance("force_eager"))
    patches.wrap(torch, "compile", _wrap_compile)
    for script in (torch._C.ScriptFunction, torch._C.ScriptMethod):
        patches.wrap(script, "__call__", _wrap_script_call)
