"""Sheet 03."""

from collections.abc import Iterator
from copy import deepcopy
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from .._checking import DEVICE_ERROR, require, step
from . import _probes as probes
from ._predictions import Experiment, compare
from ._registry import exercise


@exercise("03.1", "DataParallel splits every tensor that it can reach, and nothing else.")
def replica_share(prediction: Any, experiment: Experiment) -> None:
    nudges = {
        "clips": "Two replicas share the rows evenly.",
        "speakers": "DataParallel goes into the list, and finds strings. Can it cut a string?",
        "class weights": "How would DataParallel know that these rows are not samples?",
        "device of words": "A list in a dict in a dict: does it stop at any of those?",
        "device of echo": "A namespace is not a dict, a list or a tuple.",
    }
    compare(prediction, experiment, nudges)


def _parts(value: Any, path: str = "batch") -> Iterator[tuple[str, Any]]:
    """Every container and leaf, outermost first."""
    yield path, value
    if isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _parts(item, f"{path}[{key!r}]")


@exercise("03.2", "A mover changes devices and nothing else, and returns a new batch.")
def mover(move_batch: Any) -> None:
    detection = {
        "images": torch.rand(2, 3, 4, 4),
        "files": ["a.png", "b.png"],
        "targets": [{"boxes": torch.rand(n, 4), "labels": torch.arange(n)} for n in (1, 3)],
    }
    unusual = {"ids": torch.arange(2), "crop": (torch.rand(2), {"flip": [torch.rand(2) > 0.5]})}
    for original in (detection, unusual | {"epoch": 3, "note": None}):
        for device in probes.TOUR:
            given = deepcopy(original)
            before = dict(_parts(given))
            advice = "A batch also holds strings, numbers and None, which pass through unchanged."
            with step(
                f"moving a batch with the keys {list(given)} to {device}",
                advice,
                when="AttributeError",
            ):
                moved = dict(_parts(move_batch(given, device)))
            for path, part in _parts(original):
                _require_moved(path, part, moved, device)
            for path, part in _parts(given):
                require(
                    part is before.get(path) and not getattr(part, "is_cuda", False),
                    f"The result is right, but `{path}` has changed in the caller's batch too. A "
                    "data set that keeps its batches would fill the GPU. Build new containers.",
                )


def _require_moved(path: str, original: Any, moved: dict[str, Any], device: str) -> None:
    require(path in moved, f"`{path}` is missing from the result.")
    part = moved[path]
    require(
        type(part) is type(original),
        f"`{path}` went in as {type(original).__name__}, and came back as {type(part).__name__}.",
    )
    if isinstance(original, Tensor):
        probes.require_tensor(part, device, f"In the result, `{path}`")
        require(
            part.dtype == original.dtype,
            f"`{path}` went in as {original.dtype}, and came back as {part.dtype}. Losses and "
            "embeddings need their integers.",
        )
        require(probes.close(part, original), f"The values of `{path}` have changed.")
    elif not isinstance(original, dict | list | tuple):
        require(part == original, f"`{path}` has changed from {original!r} to {part!r}.")


@exercise("03.3", "Ask the tensor that the input is about to meet.")
def reviewer(Reviewer: Any) -> None:
    model = probes.build(Reviewer)
    tokens, lengths = torch.randint(40, (4, 6)), torch.tensor([6, 1, 3, 4])
    with step("reading `words` and `score`", "Keep those two layers as they are."):
        means = [model.words(row[:n]).mean(dim=0) for row, n in zip(tokens, lengths, strict=True)]
        expected = model.score(torch.stack(means))

    for device in probes.TOUR:
        probes.move(model, device)
        advice = "Every tensor in `forward` has to end up where the layers are, wherever that is."
        with step(
            f"calling the model on {device} with a batch that is on the CPU",
            advice,
            when=DEVICE_ERROR,
        ):
            scores = model({"tokens": tokens, "lengths": lengths})
        probes.require_tensor(scores, device, f"With the model on {device}, the output")
        require(probes.close(scores, expected), "The scores should be those of the mean word.")
    probes.require_in_parallel(model, expected, {"tokens": tokens, "lengths": lengths})


class _Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layer = nn.Linear(3, 5)

    def forward(self, batch: dict[str, Any]) -> Tensor:
        return self.layer(batch["image"] * batch["camera"]["exposure"])


@exercise("03.4", "A helper brings the data to the model, and leaves the model where it is.")
def labeller(label_files: Any) -> None:
    model = _Classifier()
    batches: list[dict[str, Any]] = [
        {
            "files": [f"{number}-{row}.png" for row in range(size)],
            "image": torch.randn(size, 3) * 5,
            "camera": {"exposure": torch.rand(size, 1) + 1},
        }
        for number, size in enumerate([4, 4, 1])
    ]
    expected = {
        file: int(scores.argmax())
        for batch in batches
        for file, scores in zip(batch["files"], model(batch), strict=True)
    }
    for device in probes.TOUR:
        call = partial(label_files, model.to(device), deepcopy(batches))
        doing = f"labelling batches, which hold a nested dict, with a model on {device}"
        labels = probes.require_model_stays(model, device, call, doing)
        require(
            isinstance(labels, dict) and set(labels) == set(expected),
            f"The result should be a dict with a key for each of the {len(expected)} files.",
        )
        kinds = {type(label).__name__ for label in labels.values()} - {"int"}
        require(not kinds, f"Each label should be a Python int, not {' or '.join(kinds)}.")
        require(labels == expected, "Each label should be the position of its row's top score.")
        require(model.training, "The model is left in eval mode, but its owner is training it.")
