"""The report's file: atomic, escaped, self-contained, small, and legible in a browser."""

import json
import os
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

import riata
from riata.drawing.style import SMALL_FONT_SIZE
from riata.reporting import FIGURE_WIDTH
from tests.reporting.support import X, simulate_noise, y
from tests.support.assertions import raises_data_error

SPECIAL_NAMES = [
    "<script>alert(1)</script>",
    '"><img src=x>',
    r"$\frac{$",
    "价格",
    "W" * 5000,
    "{{ 7*7 }}",
]
BROWSER_NAMES = ["chromium", "chromium-browser", "google-chrome"]
BROWSER_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--hide-scrollbars",
    "--dump-dom",
]
# The report is loaded into frames, because a headless window cannot be as narrow as a phone.
LAYOUT_HARNESS = """<body><script>
const layouts = {};
for (const width of [1280, 360]) {
  const frame = document.createElement("iframe");
  frame.style = `width: ${width}px; height: 800px; border: 0`;
  frame.srcdoc = REPORT_HTML;
  frame.onload = () => {
    const page = frame.contentDocument;
    page.querySelectorAll("details").forEach(details => details.open = true);
    layouts[width] = {
      overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
      imageWidths: [...page.images].map(image => image.naturalWidth && image.clientWidth),
      headlineBottom: page.querySelector(".headline").getBoundingClientRect().bottom,
    };
    document.title = JSON.stringify(layouts);
  };
  document.body.append(frame);
}
</script>"""


@pytest.fixture(scope="module")
def special_names_page(tmp_path_factory):
    """The HTML of a report whose names contain markup, mathtext and template syntax."""
    frame = X.iloc[:, [2, 8, 3, 6, 7, 9]].set_axis(SPECIAL_NAMES, axis=1)
    frame = frame.assign(
        **{f"{name} in very small units": 1e-9 * X[name] for name in ("sex", "s1")}
    )
    labels = np.where(y > 140, "<i>high</i>", "$low$")
    model = riata.LogisticRegressionCV(l1_ratio=1, alphas=15, cv=3).fit(frame, labels)
    path = tmp_path_factory.mktemp("report") / "report.html"
    return riata.report(model, frame, labels, path, title="<u>Title</u>").read_text("utf-8")


def test_failure_preserves_the_existing_file(tmp_path):
    path = tmp_path / "report.html"
    path.write_text("old")
    with raises_data_error(argument="X", column="bmi"):
        riata.report(riata.Ridge().fit(X, y), X.drop(columns="bmi"), y, path)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [(path.name, "old")]


def test_names_are_escaped_and_no_resource_is_external(special_names_page):
    page = special_names_page
    assert "&lt;script&gt;alert(1)" in page
    assert "价格" in page
    assert not re.search(r"<script|<i>high|<u>|<img src=x|<link|url\(|https?:", page)
    assert {source[:5] for source in re.findall(r' src="(.*?)"', page)} == {"data:"}


def test_file_size_is_bounded_with_many_long_names(tmp_path):
    X_wide, target = simulate_noise(30, 3000)
    frame = pd.DataFrame(X_wide, columns=[f"{index}{'<' * 500}" for index in range(3000)])
    path = riata.report(riata.Ridge().fit(frame, target), frame, target, tmp_path / "wide.html")
    assert path.stat().st_size < 1_500_000


def test_layout_fits_desktop_and_phone_widths(special_names_page, tmp_path):
    browser = next(filter(None, map(shutil.which, BROWSER_NAMES)), None)
    if browser is None:
        pytest.skip("Chromium is not on the PATH.")
    page_literal = json.dumps(special_names_page).replace("<", r"\u003c")
    harness = tmp_path / "harness.html"
    harness.write_text(LAYOUT_HARNESS.replace("REPORT_HTML", page_literal))
    command = [browser, *BROWSER_FLAGS, f"--user-data-dir={tmp_path / 'profile'}"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        command.append("--no-sandbox")
    command.append(harness.as_uri())
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout

    layouts = json.loads(re.search("<title>(.*?)</title>", dom)[1])
    assert set(layouts) == {"1280", "360"}
    for layout in layouts.values():
        assert layout["overflow"] == 0
        assert layout["headlineBottom"] < 640
        assert len(layout["imageWidths"]) == 7
        font_size_in_pixels = min(layout["imageWidths"]) / FIGURE_WIDTH * SMALL_FONT_SIZE / 72
        assert font_size_in_pixels >= 9.5
