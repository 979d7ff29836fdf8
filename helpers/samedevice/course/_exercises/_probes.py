"""Experiments that several checks make on an answer."""

import gc
import io
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ... import checks
from ...move import to_device
from .._checking import DEVICE_ERROR, require, step

# Out to both GPUs and back, so that no fixed device can pass.
TOUR = ("cuda:0", "cuda:1", "cpu")


def close(actual: Any, expected: Tensor | float) -> bool:
    """Whether an answer's tensor or number has the expected shape and values, on any device."""
    if not isinstance(actual, Tensor | float | int):
        return False
    found, wanted = (torch.as_tensor(each).detach().cpu().double() for each in (actual, expected))
    return found.shape == wanted.shape and torch.allclose(found, wanted, rtol=1e-4, atol=1e-5)


def require_tensor(value: Any, device: str, what: str) -> None:
    require(
        isinstance(value, Tensor),
        f"{what} should be a tensor, but is {type(value).__name__}. Is a `return` missing?",
    )
    require(
        value.device == torch.device(device),
        f"{what} is on {value.device}, but should be on {device}.",
    )


def build(Model: Any, *args: Any) -> Any:
    """An instance of the learner's class, which like any module starts out on the CPU."""
    with step("building your model"):
        model = Model(*args)
    require(isinstance(model, nn.Module), "Your class should be a subclass of `nn.Module`.")
    for row in checks.placement(model):
        require(
            row.device.type == "cpu",
            f"`{row.path}` is on {row.device} as soon as the model is built. A model should not "
            "choose a device: whoever uses it moves it, as a whole.",
        )
    return model


def move(model: nn.Module, device: str) -> None:
    with step(f'calling `.to("{device}")` on your model'):
        model.to(device)
    for row in checks.placement(model):
        require(
            row.device == torch.device(device),
            f'After `.to("{device}")`, `{row.path}` is still on {row.device}. A move reaches only '
            "what is registered. `placement(model)` shows what is.",
        )


def run(model: nn.Module, device: str, *inputs: Any) -> Tensor:
    """The output of a model that is on `device`, for inputs that are moved there first."""
    inputs = to_device(inputs, device)
    advice = "Look for a tensor or layer that is made during the call, and for a fixed device."
    with step(f"calling your model on {device}", advice, when=DEVICE_ERROR), checks.trace() as call:
        output = model(*inputs)
    require_tensor(output, device, f"With model and inputs on {device}, the output")
    require(
        call.copy_count == 0,
        f"With model and inputs on {device}, a call still makes {counted(call.copy_count, 'copy')} "
        "between devices, and it needs none. Is something made on the CPU, or sent there?",
    )
    return output


def tour(model: nn.Module, *inputs: Any) -> Tensor:
    """Require the same output on every device, in eval mode. The model ends on the CPU."""
    expected = run(model.eval(), "cpu", *inputs)
    require(
        close(run(model, "cpu", *inputs), expected),
        "In eval mode, the same input gives a different output on every call. Something random "
        "is made anew each time, or has not heard of `.eval()`.",
    )
    for device in TOUR:
        move(model, device)
        require(
            close(run(model, device, *inputs), expected),
            f"On {device} the model gives other values than it did on the CPU.",
        )
    return expected


def require_in_parallel(model: nn.Module, expected: Tensor, *inputs: Any) -> None:
    advice = (
        "Each replica runs on its own GPU, with copies of the registered tensors. The copies are "
        "plain attributes, so a replica's `parameters()` is empty."
    )
    with step("calling your model under DataParallel on two GPUs", advice):
        output = nn.DataParallel(model.to("cuda:0"))(*inputs)
    require(close(output, expected), "Under DataParallel, the model gives other values.")


def saved(state: Any) -> io.BytesIO:
    file = io.BytesIO()
    torch.save(state, file)
    file.seek(0)
    return file


@contextmanager
def checkpoint_path() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        yield Path(folder, "checkpoint.pt")


def raises(function: Callable[..., Any], *args: Any) -> bool:
    try:
        function(*args)
    except Exception:
        return True
    return False


def reload(source: nn.Module, fresh: Any) -> Any:
    """`fresh`, after loading a checkpoint of `source` as a restarted program would."""
    advice = "A new model must have the very keys that a used one saves."
    with step("loading your model's checkpoint into a new one", advice):
        fresh.load_state_dict(torch.load(saved(source.state_dict()), map_location="cpu"))
    return fresh.eval()


def require_parameters(model: nn.Module, count: int, *, fewer: str, more: str) -> None:
    found = sum(parameter.numel() for parameter in model.parameters())
    counts = f"`parameters()` holds {counted(found, 'number')}, where {count} should be trained."
    require(found >= count, f"{counts} {fewer}")
    require(found <= count, f"{counts} {more}")


def require_gradients(model: nn.Module, *inputs: Any) -> None:
    """Every parameter takes part in the output. The model ends on the CPU."""
    model.to("cuda:0").zero_grad()
    output = run(model, "cuda:0", *inputs)
    with step("running backward through your model"):
        output.square().sum().backward()
    for name, parameter in model.named_parameters():
        require(
            parameter.grad is not None and parameter.grad.any(),
            f"`{name}` gets no gradient, so it would never be trained. Does `forward` use it, "
            "and is it neither frozen nor detached?",
        )
    model.cpu()


def require_no_graph(model: nn.Module) -> None:
    for name, buffer in model.named_buffers():
        require(
            not buffer.requires_grad,
            f"`{name}` is now part of the autograd graph, and keeps every batch that went into it "
            "alive. Store values, not their history.",
        )


@contextmanager
def waiting_at_most(allowed: int, doing: str, advice: str) -> Iterator[None]:
    with step(doing), checks.trace() as traced:
        yield
    require(
        traced.wait_count <= allowed,
        f"While {doing}, Python waits for the GPU {counted(traced.wait_count, 'time')}; the goal "
        f"is {allowed}. {advice} `trace()` shows the lines.",
    )


def require_model_stays(model: nn.Module, device: str, call: Callable[[], Any], doing: str) -> Any:
    """The result of `call`, which must not move the caller's model, not even there and back."""
    before = [parameter.data for parameter in model.parameters()]  # held, so no address is reused
    with step(doing, "Every tensor of a batch has to be where the model is.", when=DEVICE_ERROR):
        result = call()
    require(
        all(p.data_ptr() == a.data_ptr() for p, a in zip(model.parameters(), before, strict=True)),
        f"The caller's model was on {device}, and your function moved it. A module moves in "
        "place, so the caller pays for that. Bring the data to the model instead.",
    )
    return result


@dataclass
class Usage:
    """Bytes on the first GPU, beyond those in use at the start."""

    peak: int = 0
    kept: int = 0


@contextmanager
def gpu_memory() -> Iterator[Usage]:
    gc.collect()  # or garbage from earlier cells, freed midway, would count in the answer's favour
    torch.cuda.reset_peak_memory_stats(0)
    usage, start = Usage(), torch.cuda.memory_allocated(0)
    yield usage
    usage.peak = torch.cuda.max_memory_allocated(0) - start
    usage.kept = torch.cuda.memory_allocated(0) - start


def rounded(tensor: Tensor) -> Any:
    """The values as a message shows them."""
    return tensor.detach().double().round(decimals=3).tolist()


def kib(nbytes: int) -> str:
    return f"{nbytes / 1024:,.0f} KiB"


def counted(number: int, noun: str) -> str:
    plural = f"{noun[:-1]}ies" if noun.endswith("y") else f"{noun}s"
    return f"{number} {noun if number == 1 else plural}"
