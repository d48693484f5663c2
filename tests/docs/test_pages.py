"""The manual's links lead somewhere, and the README quotes the recorded runs."""

import re
from collections import Counter
from urllib.parse import unquote, urlsplit

from tests.docs.pages import ROOT, each_page, tokens


def anchors(page):
    """As GitHub makes them."""
    seen = Counter()
    for opening, heading in zip(tokens(page), tokens(page)[1:], strict=False):
        if opening.type == "heading_open":
            slug = re.sub(r"[^\w -]", "", "".join(part.content for part in heading.children).lower()).replace(" ", "-")
            yield f"{slug}-{seen[slug]}" if seen[slug] else slug
            seen[slug] += 1


def broken_links(page):
    for link in filter(None, (token.attrs.get("href") or token.attrs.get("src") for token in tokens(page))):
        url = urlsplit(link)
        target = page.parent / unquote(url.path) if url.path else page
        if not url.scheme and not (target.exists() and (not url.fragment or url.fragment in anchors(target))):
            yield link


@each_page
def test_links_resolve(page):
    assert list(broken_links(page)) == []


def test_the_map_of_the_code_names_real_files():
    spans = [token.content for token in tokens(ROOT / "docs/architecture.md") if token.type == "code_inline"]
    paths = [span for span in spans if re.fullmatch(r"\w+/[\w/.]*", span)]
    assert paths
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_a_broken_link_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# A `b`\n\n[1](#a-b) [2](#c) [3](page.md#a-b) ![4](gone.png)\n")
    assert list(broken_links(page)) == ["#c", "gone.png"]


def test_the_readmes_headline_figures_are_rows_of_the_generated_summary():
    rows = re.findall(r"^\| \[.*\]\(docs/measured/.*\d.*\|$", (ROOT / "README.md").read_text(), re.MULTILINE)
    summary = (ROOT / "docs" / "measured" / "index.md").read_text().splitlines()
    assert len(rows) >= 6
    assert [row for row in rows if row.replace("docs/measured/", "") not in summary] == []
