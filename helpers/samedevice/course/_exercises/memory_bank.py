"""Sheet 05."""

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from ...memory import MemoryBank
from .._checking import require, step
from . import _probes as probes
from ._predictions import Experiment, compare
from ._registry import exercise

_NOT_LEARNED = "The table is written by hand, so an optimizer should never see it."


@exercise("05.1", "A dict is the wrong home for features, whichever keys it has.")
def three_tables(prediction: Any, experiment: Experiment) -> None:
    nudges = {
        "entries in by_tensor": "Are two tensors that both hold 3 the same key?",
        "waits to fill by_int": "How often is a value fetched from the GPU?",
        "by_int keeps the graph": "Is cloning the same as detaching?",
        "rows written in the bank": "Count distinct labels. Does the second update write?",
    }
    compare(prediction, experiment, nudges)


@exercise("05.2", "One buffer, indexed by a tensor, does all that the dict did.")
def last_seen(LastSeen: Any) -> None:
    memory, expected = probes.build(LastSeen, 6, 3), torch.zeros(6, 3)
    probes.require_parameters(memory, 0, fewer="", more=_NOT_LEARNED)
    for device, written in zip(probes.TOUR, [[4, 1], [1, 0, 2], [5]], strict=True):
        probes.move(memory, device)
        expected[written] = torch.randn(len(written), 3)
        ids, everyone = torch.tensor(written, device=device), torch.arange(6, device=device)
        looks = expected[written].to(device).requires_grad_()
        advice = "An id that becomes a Python number has to be fetched first."
        with probes.waiting_at_most(0, f"writing and reading on {device}", advice):
            memory.write(ids, looks)
            rows = memory.read(everyone)
        probes.require_tensor(rows, device, f"On {device}, the result of `read`")
        require(
            not rows.requires_grad,
            "What `read` returns is still part of the graph that made it. The memory keeps every "
            "such graph alive.",
        )
        probes.require_no_graph(memory)
        require(
            probes.close(rows, expected),
            "`read` should give each id's latest look, and zeros for an id that was never written.",
        )
    restored = probes.reload(memory, LastSeen(6, 3))
    require(
        probes.close(restored.read(torch.arange(6)), expected),
        "A new tracker that loads the checkpoint remembers nothing.",
    )


class _WatchedBank(MemoryBank):
    """Notes the order of scores and writes, and the momentum of each write."""

    def __init__(self) -> None:
        super().__init__(4, 3, temperature=0.5)
        self.events: list[str] = []
        self.momenta: list[float] = []

    def forward(self, x: Tensor) -> Tensor:
        self.events.append("score")
        return super().forward(x)

    def loss(self, x: Tensor, labels: Tensor, **options: Any) -> Tensor:
        self.events.append("score")
        return super().loss(x, labels, **options)

    def update(self, x: Tensor, labels: Tensor) -> None:
        if self.training:
            self.events.append("write")
            self.momenta.append(round(self.momentum, 6))
        super().update(x, labels)


@exercise("05.3", "Score first and write second, and write only what you train on.")
def training_loop(fit: Any) -> None:
    encoder, bank = nn.Linear(5, 3).cuda(), _WatchedBank().cuda()
    untrained = deepcopy(encoder)
    *batches, (x, labels) = [(torch.randn(8, 5).cuda(), torch.arange(8).cuda() % 4) for _ in "abc"]
    optimizer = torch.optim.SGD(encoder.parameters(), lr=0.1)
    with step("training for 3 epochs of 2 batches"):
        result = fit(encoder, bank, optimizer, batches, (x, labels), 3)

    require(
        bank.events[:1] != ["write"],
        "The first batch is written to the bank before it is scored. Each sample then finds "
        "itself there, so the loss is low whatever the encoder does.",
    )
    require(
        len(bank.momenta) >= 6,
        f"3 epochs of 2 batches should write to the bank 6 times, not {len(bank.momenta)}.",
    )
    require(
        bank.momenta[:6] == [0, 0, 0.1, 0.1, 0.2, 0.2],
        f"Over 3 epochs of 2 batches, the writes had the momenta {bank.momenta[:6]}. They should "
        "be 0 in the first epoch, 0.1 in the second, and 0.2 in the third.",
    )
    require(
        len(bank.momenta) == 6,
        "The validation batch was written to the bank, so its answers leak into its own score.",
    )
    require(not probes.close(encoder.weight, untrained.weight), "The encoder was not trained.")
    require(
        probes.close(result, bank.loss(encoder(x), labels)),
        "`fit` should still return the loss of the validation batch.",
    )


@exercise("05.4", "Sums and counts in buffers: exact, saved, and with no trip to the host.")
def class_means(ClassMeans: Any) -> None:
    table = probes.build(ClassMeans, 5, 3)
    probes.require_parameters(table, 0, fewer="", more=_NOT_LEARNED)
    seen: list[list[Tensor]] = [[] for _ in range(5)]

    def feed(table: Any, device: str, classes: list[int], otherwise: str) -> None:
        x, labels = torch.randn(len(classes), 3), torch.tensor(classes, device=device)
        for row, label in zip(x, classes, strict=True):
            seen[label] += [row] * table.training
        features = x.to(device, copy=True).requires_grad_()
        advice = "A loop over labels waits, and so do masks, `unique` and `bincount`."
        with probes.waiting_at_most(0, f"updating on {device}", advice):
            table.update(features, labels)
        probes.require_no_graph(table)
        with step(f"calling `means()` on {device}"):
            means = table.means()
        probes.require_tensor(means, device, f"On {device}, the result of `means()`")
        require(means.isfinite().all(), "A class that was never seen should have zeros, not 0 / 0.")
        expected = [torch.stack(rows or [torch.zeros(3)]).mean(dim=0) for rows in seen]
        require(probes.close(means, torch.stack(expected)), otherwise)

    probes.move(table, "cuda:0")
    feed(table, "cuda:0", [0, 2], "After one sample of a class, its mean should be that sample.")
    feed(table, "cuda:0", [2, 1], "After two samples of a class, its mean should be theirs.")
    probes.move(table, "cuda:1")
    feed(table, "cuda:1", [3, 2, 3, 3], "When a label repeats in a batch, samples are lost.")
    feed(table.eval(), "cuda:1", [0, 4], "An update in eval mode changed the means.")
    resumed = probes.reload(table, ClassMeans(5, 3)).train()
    feed(resumed, "cpu", [2, 3], "After loading a checkpoint, the next update gives wrong means.")
