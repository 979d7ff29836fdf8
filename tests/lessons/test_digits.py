import pytest
import torch

datasets = pytest.importorskip("sklearn.datasets")


def test_every_fifth_digit_is_held_out_and_none_is_lost():
    from samedevice.course import load_digits

    digits, source = load_digits(), datasets.load_digits()
    kept = [index for index in range(1797) if index % 5]
    assert (digits.test_images * 16).tolist() == source.images[::5].tolist()
    assert (digits.train_images * 16).tolist() == source.images[kept].tolist()
    assert digits.test_labels.tolist() == source.target[::5].tolist()
    assert digits.train_labels.tolist() == source.target[kept].tolist()
    assert [part.dtype for part in digits] == [torch.float32, torch.int64] * 2
