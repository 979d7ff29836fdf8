import pytest
import torch

from samedevice import simulate, trace
from samedevice.display import plot_trace


def record(steps, **options):
    with simulate(), trace(**options) as t:
        for _ in range(steps):
            x = torch.ones(2).cuda(non_blocking=True)
            x.tolist()  # $\bad$
    return t


def test_the_alt_text_gives_each_lines_counts():
    drawn = plot_trace(record(3))
    assert drawn.png.startswith(b"\x89PNG")
    assert drawn.alt == (
        "A timeline of 6 events. x = torch.ones(2).cuda(non_blocking=True): 0 waits, 3 copies; "
        r"x.tolist()  # $\bad$: 3 waits, 3 copies."
    )


def test_it_stops_at_the_limit_or_where_events_went_missing():
    assert plot_trace(record(5), limit=3).alt.startswith("A timeline of 3 events.")
    assert plot_trace(record(5, max_events=4)).alt.startswith("A timeline of 4 events.")


def test_many_lines_share_the_last_row():
    with simulate(), trace() as t:
        exec("torch.cuda.synchronize()\n" * 20)
    assert plot_trace(t).alt.endswith("(other lines): 9 waits, 0 copies.")


def test_nothing_to_draw():
    assert "no copies and no waits" in plot_trace(record(0)).alt
    assert "no events kept" in plot_trace(record(1, max_events=0)).alt
    with pytest.raises(TypeError, match="with trace"):
        plot_trace([])
