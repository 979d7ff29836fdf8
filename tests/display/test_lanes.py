"""Lanes and strips, read back from the figure that is drawn."""

import pytest
import torch

pytest.importorskip("matplotlib")

from samedevice import simulate
from samedevice.display import _lanes, plot_lanes, plot_strips


@pytest.fixture(autouse=True)
def keep_the_figure(monkeypatch):
    monkeypatch.setattr(_lanes, "picture", lambda figure, alt: figure)


def test_a_lane_is_laid_end_to_end_and_lost_time_differs_by_more_than_colour():
    (axes,) = plot_lanes({"title": {"GPU": [("", 1), ("run", 2), ("(idle)", 1)]}}, alt="a").axes
    run, idle = axes.patches
    assert [(bar.get_x(), bar.get_width()) for bar in axes.patches] == [(1, 2), (3, 1)]
    assert run.get_linestyle() != idle.get_linestyle()
    assert "not a measurement" in axes.get_xlabel()


def test_a_strip_shows_gpu_images_side_by_side():
    with simulate():
        images = torch.arange(4.0, device="cuda").view(2, 2, 1)
        full, blank = plot_strips({"full": images, "blank": 0 * images}, xlabel="x", alt="a").axes
        assert images.is_cuda
    assert full.images[0].get_array().tolist() == [[0, 2], [1, 3]]
    assert (full.images[0].get_clim(), blank.images[0].get_clim()) == ((0, 3), (0, 1))


@pytest.mark.parametrize("shapes", [[], [(2, 2)], [(0, 2, 2)], [(1, 2, 2), (2, 2, 2)]])
def test_strips_of_the_wrong_shape_are_refused(shapes):
    with pytest.raises(ValueError, match="one shape"):
        plot_strips({str(shape): torch.ones(shape) for shape in shapes}, xlabel="x", alt="a")


def test_a_panel_with_no_lanes_is_refused():
    with pytest.raises(ValueError, match="needs a dict"):
        plot_lanes({"title": {}}, alt="a")
