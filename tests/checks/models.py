"""Small models written in a line or two, for the tests of audit."""

import torch
from torch import nn

X = torch.arange(12.0).reshape(4, 3) / 10


class Net(nn.Module):
    """A linear layer, then `step(self, y)`, with any buffers and plain attributes."""

    def __init__(self, step=lambda self, y: y, *, saved=None, unsaved=None, **attributes):
        super().__init__()
        self.fc = nn.Linear(3, 3)
        self.step = step
        for buffers, persistent in ((saved, True), (unsaved, False)):
            for name, tensor in (buffers or {}).items():
                self.register_buffer(name, tensor, persistent=persistent)
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, x, *extra, **options):
        return self.step(self, self.fc(x), *extra, **options)

    def keep(self, name, value):
        setattr(self, name, value)
        return value


class MovesItsOwn(nn.Module):
    """Moves a plain attribute by overriding `_apply`."""

    def __init__(self):
        super().__init__()
        self.kernel = torch.ones(3)
        self.forgotten = torch.arange(2)

    def _apply(self, fn, *args, **kwargs):
        self.kernel = fn(self.kernel)
        return super()._apply(fn, *args, **kwargs)

    def forward(self, x):
        return x * self.kernel


class Box:
    def __init__(self, content):
        self.content = content


def summary(report):
    return sorted((finding.severity, finding.rule, finding.path) for finding in report.findings)
