"""The manual's links lead somewhere, and it names every setting."""

import re
from pathlib import Path

from churn_io.settings import VENDOR_NAMES, Settings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *(ROOT / "docs").rglob("*.md")]


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)$", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_page_and_a_heading_that_exist():
    links = [(page, *link) for page in PAGES for link in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text())]
    assert len(links) > 50
    for page, path, anchor in links:
        target = page.parent / path if path else page
        assert target.exists(), (page.name, path)
        assert not anchor or anchor in anchors_of(target), (page.name, path, anchor)


def test_every_setting_is_named():
    manual = "".join(page.read_text() for page in PAGES if page.name != "CHANGELOG.md")
    # Every vendor's file brings a secret, which means nothing for a vendor that has no webhooks.
    unused = {f"{name}_secret" for name in VENDOR_NAMES} - {"shopify_secret", "stripe_secret", "woocommerce_secret"}
    assert [name for name in Settings.model_fields if name.upper() not in manual and name not in unused] == []
