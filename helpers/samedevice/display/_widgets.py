"""Controls that run a notebook's own code, and progress bars."""

import inspect
import traceback
from collections.abc import Callable, Collection, Iterator
from typing import Any, TypeVar

from .._extras import needs

with needs("course"):
    import ipywidgets as widgets
    from IPython import get_ipython
    from IPython.display import display
    from IPython.utils.capture import capture_output

WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"

Item = TypeVar("Item")


class Explorer:
    """Controls, and what a function shows for their current values."""

    def __init__(self, function: Callable[..., object], choices: dict[str, Any]) -> None:
        signature = inspect.signature(function)
        signature.bind(**choices)
        defaults = {name: parameter.default for name, parameter in signature.parameters.items()}
        self.function = function
        self.controls = {
            name: _control(name, choice, defaults.get(name, inspect.Parameter.empty))
            for name, choice in choices.items()
        }
        self.output = widgets.Output()
        self._status = widgets.Label(layout={"height": "1.6em"})
        self._box = widgets.VBox(
            [*self.controls.values(), self._status, self.output],
            layout={"border_left": "3px solid #0072b2", "padding": "4px 12px"},
        )
        for control in self.controls.values():
            control.observe(self._run, names="value")
        self._run()

    def _run(self, change: object = None) -> None:
        values = {name: control.value for name, control in self.controls.items()}
        self._status.value = "Running…"
        try:
            # Assigned, not captured by the widget: then no output strays into the cell itself.
            self.output.outputs = tuple(_outputs_of(self.function, values))
        finally:
            self._status.value = ""

    def __repr__(self) -> str:
        names = ", ".join(control.description for control in self.controls.values())
        return f"Run the notebook to get live controls here: {names}."

    def _repr_mimebundle_(self, **kwargs: Any) -> dict[str, Any]:
        return {**self._box._repr_mimebundle_(**kwargs), "text/plain": repr(self)}


def explore(function: Callable[..., object], /, **choices: Any) -> Explorer:
    """Show a control for each named argument, and call `function` again at every change.

    A list or dict gives a menu, a bool a checkbox, `(low, high, step)` a slider; a ready-made
    ipywidget is used as it is. Each starts at the argument's default, if it has one. Whatever
    `function` prints, displays or returns appears under the controls.
    """
    return Explorer(function, choices)


def _control(name: str, choice: Any, default: Any) -> Any:
    if isinstance(choice, widgets.ValueWidget):
        control = choice
    elif isinstance(choice, dict):
        # The function gets the value; the reader sees the key.
        control = widgets.Dropdown(options=list(choice.items()))
    else:
        control = widgets.interactive.widget_from_abbrev(choice)
    if control is None:
        raise TypeError(
            f"No control fits {name}={choice!r}. Give a list, a dict, a bool, "
            "(low, high, step) or an ipywidget."
        )
    if default is not inspect.Parameter.empty and control is not choice:
        control.value = default
    if control.has_trait("continuous_update"):
        control.continuous_update = False
    control.description = control.description or name.replace("_", " ")
    control.style.description_width = "9em"
    control.layout.width = "32em"
    control.layout.max_width = "95%"
    return control


def _outputs_of(function: Callable[..., object], values: dict[str, Any]) -> Iterator[dict]:
    failure = None
    with capture_output() as captured:
        try:
            result = function(**values)
            if result is not None:
                display(result)
        except Exception as error:
            # Jupyter would send a callback's error to a log that nobody opens.
            failure = "".join(traceback.format_exception(error))
    if captured.stdout:
        yield {"output_type": "stream", "name": "stdout", "text": captured.stdout}
    for shown in captured.outputs:
        if "text/plain" in shown.data:  # A progress bar has none, and has finished by now.
            yield {"output_type": "display_data", "data": shown.data, "metadata": {}}
    if errors := captured.stderr + (failure or ""):
        yield {"output_type": "stream", "name": "stderr", "text": errors}


def progress(items: Collection[Item], description: str = "Working") -> Iterator[Item]:
    """Iterate over `items` under a progress bar, which leaves nothing in the stored outputs."""
    if get_ipython() is None:
        yield from items
        return
    bar = widgets.IntProgress(
        max=len(items),
        description=description,
        style={"description_width": "initial"},
        layout={"width": "32em", "max_width": "95%"},
    )
    display({WIDGET_VIEW: bar._repr_mimebundle_()[WIDGET_VIEW]}, raw=True)
    every = max(1, len(items) // 50)
    for done, item in enumerate(items):
        if done % every == 0:
            bar.value = done
        yield item
    bar.value = bar.max
    bar.bar_style = "success"
