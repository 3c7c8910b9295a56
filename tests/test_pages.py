"""The reports, as a real browser lays them out."""

import zipfile

from helpers import configure, vitrail
from servers import chromium

from vitrail.reports import render

LONG = "unbroken" * 30
A4 = 688  # pixels between the margins

TOO_WIDE = """return [...document.querySelectorAll(arguments[0])]
    .filter((own) => own.scrollWidth > own.clientWidth + 1)
    .map((own) => own.textContent.trim().slice(0, 80));"""
ELSEWHERE = """return [...document.querySelectorAll("[src], link, a[href]")]
    .map((own) => own.getAttribute("src") ?? own.getAttribute("href"))
    .filter((target) => !/^(data:|#|[\\w.-]+$)/.test(target));"""
UNREADABLE = """return [...document.querySelectorAll("details:not(.files) td")]
    .filter((own) => !own.checkVisibility()).length;"""


def test_pages_fit_a_phone_a_laptop_and_paper_and_load_nothing(challenged, tmp_path):
    configure(challenged, datasheet={"source": LONG})
    for command in (
        ("approve", 2, "--by", "tester", "--reason", LONG),
        ("monitor",),
        ("export", "--out", tmp_path / "pack.zip"),
    ):
        result = vitrail(challenged, *command)
        assert result.code == 0, result.text
    zipfile.ZipFile(tmp_path / "pack.zip").extractall(tmp_path / "pack")
    reports = ("audit", "datasheet", "model-card-2", "monitor")
    pages = [
        challenged / "artifacts/validate/report.html",
        *(challenged / f"artifacts/reports/{name}.html" for name in reports),
        *(tmp_path / f"pack/{name}.html" for name in ("index", "datasheet", "lineage")),
    ]
    # Only on a phone may a table scroll within the page.
    views = [("screen", 390, "html"), ("screen", 1000, "html, .scroll"), ("print", A4, "html")]
    with chromium() as browser:
        for page in pages:
            browser.get(page.as_uri())
            assert browser.execute_script(ELSEWHERE) == [], page
            assert browser.get_log("browser") == [], page  # it has what the policy refused
            for media, width, fixed in views:
                size = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
                browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
                browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": media})
                assert browser.execute_script(TOO_WIDE, fixed) == [], (page, width)
            assert browser.execute_script(UNREADABLE) == 0, f"{page} stays folded in print"


def test_quoted_values_are_set_as_code_and_stay_text():
    check = {"success": False, "suite": "s", "column": None, "message": "Found `<b>` and <u>`."}
    about = {"success": False, "cases": 1, "patients": 1, "data_version": "0"}
    found = {"failures": [check], "checks": [check], "left_out": {}, "unreadable": []}
    assert "Found <code>&lt;b&gt;</code> and &lt;u&gt;`." in render("validate", about | found)
