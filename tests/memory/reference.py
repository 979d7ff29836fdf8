"""Plain, slow versions of what the memory modules do, and data to try them on."""

import torch
import torch.nn.functional as F

from samedevice import FeatureQueue, LookupTable, MemoryBank

RULES = ["sequential", "mean", "hardest"]


def updated(rows, x, labels, momentum, rule="sequential"):
    rows, x = rows.double().clone(), F.normalize(x.detach().double(), dim=1)
    for label in set(labels.tolist()) - {-100}:
        samples = x[labels == label]
        if rule == "mean":
            samples = [samples.mean(0)]
        elif rule == "hardest":
            samples = [samples[(samples @ rows[label]).argmin()]]
        for sample in samples:
            rows[label] = F.normalize(momentum * rows[label] + (1 - momentum) * sample, dim=0)
    return rows


def logits(module, x):
    return F.normalize(x, dim=1) @ module.features.clone().T / module.temperature


def info_nce(queries, positives, negatives, temperature, reduction="mean"):
    queries, positives = F.normalize(queries, dim=1), F.normalize(positives, dim=1)
    scores = torch.cat([(queries * positives).sum(1, keepdim=True), queries @ negatives.T], dim=1)
    first = torch.zeros(len(queries), dtype=torch.long)
    return F.cross_entropy(scores / temperature, first, reduction=reduction)


def gradient(loss, x, **options):
    return torch.autograd.grad(loss, x, **options)[0]


def full_bank(slots=12, dim=5, **settings):
    bank = MemoryBank(slots, dim, **settings)
    bank.fill(torch.randn(slots, dim))
    return bank


def batch(module, size=9, dtype=None):
    rows = module.features
    x = torch.randn(size, module.dim, dtype=dtype or rows.dtype, device=rows.device)
    return x.requires_grad_(), torch.randint(len(rows), (size,), device=rows.device)


def fresh(kind, dim=5, **settings):
    return LookupTable(dim, **settings) if kind is LookupTable else kind(12, dim, **settings)


def write(module, x, labels):
    if isinstance(module, MemoryBank):
        module.update(x, labels)
    elif isinstance(module, FeatureQueue):
        module.push(x, labels)
    else:
        module[labels] = x


def used(kind, dim=5, **settings):
    module = fresh(kind, dim, **settings)
    write(module, torch.randn(7, dim), torch.tensor([3, 0, 3, 11, 5, 8, 1]))
    return module


def state_of(module):
    return {name: tensor.clone() for name, tensor in module.state_dict().items()}


def assert_state(module, state):
    torch.testing.assert_close(dict(module.state_dict()), dict(state), rtol=0, atol=0)
