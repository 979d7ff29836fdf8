"""Open the course in a real browser, as `python run.py` does."""

import json
import os
import runpy
import secrets
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from lessons.notebooks import FOLDER, ROOT

playwright = pytest.importorskip("playwright.sync_api")

pytestmark = pytest.mark.slow
PATIENCE_SECONDS = 120


@pytest.fixture
def page():
    with playwright.sync_playwright() as driver:
        chromium = shutil.which("chromium") or driver.chromium.executable_path
        if not Path(chromium).exists():
            report = pytest.fail if os.environ.get("CI") else pytest.skip
            report("needs Chromium: `apt install chromium` or `playwright install chromium`")
        browser = driver.chromium.launch(executable_path=chromium)
        playwright.expect.set_options(timeout=PATIENCE_SECONDS * 1000)
        yield browser.new_page(viewport={"width": 1200, "height": 900})
        browser.close()


@pytest.fixture
def lab_url(tmp_path):
    """JupyterLab on a copy of the course, with none of this user's settings or trust."""
    token = secrets.token_hex()
    folders = ["JUPYTER_CONFIG", "JUPYTER_DATA", "JUPYTER_RUNTIME"]
    folders += ["JUPYTERLAB_SETTINGS", "JUPYTERLAB_WORKSPACES"]
    environment = {f"{name}_DIR": str(tmp_path / name) for name in folders}
    options = [
        "--no-browser",
        "--ip=127.0.0.1",
        f"--IdentityProvider.token={token}",
        f"--ServerApp.root_dir={shutil.copytree(FOLDER, tmp_path / 'course')}",
        # These three would reach for the internet.
        "--LabApp.news_url=None",
        "--LabApp.extension_manager=readonly",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    # Off-screen cells are otherwise left out of the page.
    settings = tmp_path / "JUPYTERLAB_SETTINGS" / "@jupyterlab" / "notebook-extension"
    settings.mkdir(parents=True)
    (settings / "tracker.jupyterlab-settings").write_text('{"windowingMode": "none"}')

    command = runpy.run_path(str(ROOT / "run.py"))["lab_command"](sys.executable, options)
    with subprocess.Popen(command, env=os.environ | environment) as server:
        try:
            yield f"{address_of(server, tmp_path / 'JUPYTER_RUNTIME')}?token={token}"
        finally:
            server.terminate()


def address_of(server, runtime_folder):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        started = list(runtime_folder.glob("jpserver-*.json"))
        time.sleep(0.5)
        if started:
            return json.loads(started[0].read_text())["url"]
    pytest.fail("JupyterLab did not start")


def test_first_lesson_opens_runs_and_answers_a_control(lab_url, page):
    expect = playwright.expect
    page.set_default_timeout(PATIENCE_SECONDS * 1000)
    page.goto(lab_url)
    notebook = page.locator(".jp-Notebook")
    expect(notebook.get_by_role("heading", name="Where tensors live")).to_be_visible()

    # Not yet trusted: the pictures show, and a line stands in for the widget.
    expect(notebook.get_by_alt_text("cuda:0 holds model.weight")).to_be_visible()
    expect(notebook.get_by_text("Run the notebook to get live controls")).to_be_visible()

    expect(page.locator("#jp-bottom-panel")).to_contain_text("Idle")
    page.get_by_role("menuitem", name="Run", exact=True).click()
    page.locator(".lm-Menu").get_by_text("Run All Cells", exact=True).click()

    widget = notebook.locator(".widget-vbox")
    expect(widget).to_contain_text("Expected all tensors to be on the same device")
    expect(notebook.locator(".jp-InputPrompt", has_text="*")).to_have_count(0)
    expect(notebook.get_by_text("Over 90% right on unseen digits: True")).to_be_visible()

    widget.get_by_label("b on").select_option("cuda:0")
    expect(widget).to_contain_text("✓ works")
    widget.get_by_label("b on").select_option("cuda:1")
    expect(widget).to_contain_text("cuda:0 and cuda:1")
