import base64
import io
from html.parser import HTMLParser

import pytest
import torch

pytest.importorskip("matplotlib")
pytest.importorskip("ipywidgets")

from matplotlib.figure import Figure
from matplotlib.image import imread

from samedevice import placement, simulate
from samedevice.display import picture, plot_bars, plot_images, plot_lines, plot_placements

LABELS = {"xlabel": "step", "ylabel": "loss", "alt": "It falls."}


@pytest.fixture
def drawn(monkeypatch):
    """The figures that get saved, to look inside."""
    figures, save = [], Figure.savefig

    def note(figure, *args, **kwargs):
        figures.append(figure)
        save(figure, *args, **kwargs)

    monkeypatch.setattr(Figure, "savefig", note)
    return figures


def tags_in(html):
    tags, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(html)
    return tags


def test_picture_is_one_opaque_image_whose_alt_text_stays_text():
    alt = '"><script>alert(1)</script> & more'
    [(tag, attributes)] = tags_in(picture(Figure(figsize=(1, 1)), alt=alt)._repr_html_())
    assert (tag, attributes["alt"]) == ("img", alt)
    png = base64.b64decode(attributes["src"].removeprefix("data:image/png;base64,"))
    assert (imread(io.BytesIO(png)) == 1).all()


def test_picture_refuses_empty_alt_text():
    with pytest.raises(ValueError, match="alt is empty"):
        picture(Figure(), alt=" ")


def test_lines_differ_in_more_than_colour_and_take_gpu_tensors(drawn):
    with simulate():
        tracked = torch.tensor([3.0, 2.0], device="cuda", requires_grad=True)
        plot_lines({"a": tracked, "b": [1, 0], "c": [5, 5]}, x=[10, 20], **LABELS)
        assert tracked.is_cuda
    [axes] = drawn[0].axes
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("step", "loss")
    assert axes.lines[0].get_xydata().tolist() == [[10, 3], [20, 2]]
    assert len({(line.get_linestyle(), line.get_marker()) for line in axes.lines}) == 3


def test_bars_show_their_values(drawn):
    plot_bars({"big": 72_000, "small": torch.tensor(0.25)}, **LABELS)
    [axes] = drawn[0].axes
    assert [bar.get_width() for bar in axes.patches] == [72_000, 0.25]
    assert [text.get_text() for text in axes.texts] == ["72,000", "0.25"]


def test_images_share_one_scale(drawn):
    plot_images([torch.zeros(2, 2), torch.full((3, 3), 4.0)], ["dark", 7], alt="Two squares.")
    assert [axes.images[0].get_clim() for axes in drawn[0].axes] == [(0, 4), (0, 4)]
    assert [axes.get_title() for axes in drawn[0].axes] == ["dark", "7"]


@pytest.mark.parametrize("images", [[], [torch.ones(1, 2, 2)], [torch.ones(2, 2)] * 2])
def test_images_of_the_wrong_shape_or_number_are_refused(images):
    with pytest.raises(ValueError, match="2-D tensors and a title for each"):
        plot_images(images, ["one"], alt="Nothing.")


def test_placements_are_drawn_inside_their_device_and_described(drawn):
    with simulate():
        batch = [torch.ones(1, device="cuda") for _ in range(12)] + [torch.ones(2)]
        shown = plot_placements({"Now": placement(batch)}, shapes=True)
    assert shown.alt.startswith("Now: cpu holds [12] (2,); cuda:0 holds [0] (1,), [1] (1,)")
    [axes] = drawn[0].axes
    drawn[0].draw_without_rendering()
    cpu, gpu = (box.get_window_extent() for box in axes.patches)
    chips = [text for text in axes.texts if text.get_text().startswith("[")]
    assert len(chips) == 13
    for chip in chips:
        box = cpu if chip.get_text().startswith("[12]") else gpu
        assert all(box.contains(*corner) for corner in chip.get_window_extent().corners())


def test_placements_must_be_snapshots():
    with pytest.raises(TypeError, match=r"placement\(model\)"):
        plot_placements({"Now": torch.nn.Linear(1, 1)})
