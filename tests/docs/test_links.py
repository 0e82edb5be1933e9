import re

from tests.docs.pages import PAGES, prose_of


def links_of(page):
    return [link for link in re.findall(r"\]\(([^)]+)\)", prose_of(page)) if "://" not in link]


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose_of(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    file, _, anchor = link.partition("#")
    target = PAGES[page].parent / (file or page)
    return target.exists() and (not anchor or anchor in anchors_of(target.name))


def test_every_link_leads_to_a_file_and_a_heading():
    assert [
        (page, link) for page in PAGES for link in links_of(page) if not leads_somewhere(page, link)
    ] == []


def test_the_readmes_tables_have_every_page_once():
    listed = re.findall(r"\]\(docs/(.*?)\)", prose_of("README.md").partition("## Docs")[2])

    assert sorted(["README.md", *listed]) == sorted(PAGES)
