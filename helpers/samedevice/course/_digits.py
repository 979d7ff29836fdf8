"""The course's data set, which ships inside scikit-learn and so needs no download."""

from typing import NamedTuple

import torch

from .._extras import needs

with needs("course"):
    from sklearn import datasets


class Digits(NamedTuple):
    """CPU tensors: float32 images of shape (N, 8, 8) from 0 to 1, and int64 labels from 0 to 9."""

    train_images: torch.Tensor
    train_labels: torch.Tensor
    test_images: torch.Tensor
    test_labels: torch.Tensor


def load_digits() -> Digits:
    """1,797 handwritten digits: 1,437 to train on, and every fifth, 360 in all, held out.

    The data is "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak
    (UCI Machine Learning Repository, 1998, CC BY 4.0), as copied in scikit-learn.
    """
    digits = datasets.load_digits()
    images = torch.from_numpy(digits.images).float() / 16
    labels = torch.from_numpy(digits.target).long()
    held_out = torch.arange(len(labels), device="cpu") % 5 == 0
    return Digits(images[~held_out], labels[~held_out], images[held_out], labels[held_out])
