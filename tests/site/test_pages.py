"""The built book in a browser. `make test-book` builds it and runs these tests."""

import json
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from playwright.sync_api import expect

from book.tools.chapters import LISTED_CHAPTERS, ROOT

SITE_DIRECTORY = ROOT / "_build" / "html"
PAGE_PATHS = [
    f"{path.parent.name}/{path.stem}.html"
    for path in [*LISTED_CHAPTERS, *sorted(ROOT.glob("book/*.md"))]
    if path.stem != "template"
]
FIRST_CHAPTER_PATH = PAGE_PATHS[0]
# Viewport widths, in CSS pixels.
PHONE_WIDTH = 320
DESKTOP_WIDTH = 1280

# JavaScript functions that the tests evaluate in a page.
COUNT_UNRENDERED_FORMULAS = """() => [...document.querySelectorAll('article .math')]
    .filter(node => !node.querySelector('mjx-container') || node.querySelector('mjx-merror'))
    .length"""
LIST_DISTORTED_IMAGES = """() => [...document.querySelectorAll('article img')]
    .filter(image => {
        const expectedWidth = image.height * image.naturalWidth / image.naturalHeight;
        return Math.abs(expectedWidth - image.width) > image.width / 50;
    })
    .map(image => image.alt)"""
LIST_OVERFLOWING_INLINE_MATH = """width => [...document.querySelectorAll('article span.math')]
    .filter(node => !node.closest('table') && node.getBoundingClientRect().right > width)
    .map(node => node.textContent)"""
LIST_OVERFLOWS_WITHOUT_HINT = """width =>
    [...document.querySelectorAll('div.math mjx-math, article table')]
    .filter(node => node.checkVisibility() && node.getBoundingClientRect().right > width)
    .map(node => node.closest('.pst-scrollable-table-container, div.math') ?? node)
    .filter(container => !container.previousElementSibling?.matches('.swipe'))
    .map(container => container.textContent)"""
LIST_NEEDLESS_SCROLLBARS = """() => [...document.querySelectorAll('article span.math')]
    .filter(node => node.checkVisibility() && node.offsetHeight > node.clientHeight)
    .filter(node => node.offsetWidth < node.closest('p, li, td, th').clientWidth - 1)
    .map(node => node.textContent)"""
LIST_NEEDLESS_HINTS = """() => [...document.querySelectorAll('.swipe + *')]
    .filter(container => [...container.querySelectorAll('table, mjx-math')].every(node =>
        node.getBoundingClientRect().width <= container.getBoundingClientRect().width))
    .map(container => container.textContent)"""
LIST_CLIPPED_CODE = """() => [...document.querySelectorAll('article pre')]
    .filter(block => block.scrollWidth > block.clientWidth + 1)
    .map(block => block.textContent)"""
LIST_WRAPPED_CODE = """() => [...document.querySelectorAll('.cell_input pre')]
    .filter(block => {
        const wrappedHeight = block.clientHeight;
        block.style.whiteSpace = 'pre';
        return block.clientHeight < wrappedHeight;
    })
    .map(block => block.textContent)"""
CLICK_AND_CAPTURE_COPIES = """buttons => {
    const texts = [];
    document.execCommand = () => texts.push(document.querySelector('body > textarea').value);
    buttons.forEach(button => button.click());
    return texts;
}"""


def open_page(browser, page_path, width):
    """Open the site's file `page_path` offline, `width` pixels wide, and wait for MathJax.

    Returns `(page, errors)`. The list `errors` collects script errors and network requests.
    """
    page = browser.new_page(viewport={"width": width, "height": 800})
    errors = []

    def block_request(route):
        """Record the network request of `route` as an error, and abort it."""
        errors.append(f"external request: {route.request.url}")
        route.abort()

    def record_console_error(message):
        """Record a console `message` if it is an error."""
        if message.type == "error":
            errors.append(message.text)

    page.route(lambda url: not url.startswith(("file:", "data:", "blob:")), block_request)
    page.on("console", record_console_error)
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.goto((SITE_DIRECTORY / page_path).as_uri())
    page.evaluate("() => window.MathJax?.startup?.promise")
    return page, errors


def assert_local_links_resolve(page):
    """Assert that each file:// link on `page` leads to a file, and to an id in it if it has one."""
    urls = page.eval_on_selector_all("a[href]", "links => links.map(link => link.href)")
    for url in set(urls):
        parts = urlsplit(url)
        if parts.scheme != "file":
            continue
        target_path = Path(unquote(parts.path))
        assert target_path.is_file(), url
        if parts.fragment:
            assert f'id="{unquote(parts.fragment)}"' in target_path.read_text(), url


def click_copy_buttons(page, selector):
    """Click each copy button on `page` that matches `selector`, and return the copied texts."""
    return page.eval_on_selector_all(selector, CLICK_AND_CAPTURE_COPIES)


@pytest.mark.parametrize("page_path", PAGE_PATHS)
def test_page_renders_without_errors_or_overflow_at_phone_width(browser, page_path):
    page, errors = open_page(browser, page_path, PHONE_WIDTH)
    assert errors == []
    assert page.evaluate(COUNT_UNRENDERED_FORMULAS) == 0
    visible_code = "".join(page.locator("article pre:visible").all_inner_texts())
    assert page.inner_text("article").count("$") == visible_code.count("$")
    visible_width = page.evaluate("document.documentElement.clientWidth")
    assert page.evaluate("document.documentElement.scrollWidth") <= visible_width
    assert page.evaluate(LIST_NEEDLESS_SCROLLBARS) == []
    assert page.evaluate(LIST_NEEDLESS_HINTS) == []
    assert page.eval_on_selector_all(
        "article img", "images => images.every(image => image.naturalWidth && image.alt)"
    )
    assert_local_links_resolve(page)
    assert page.evaluate(LIST_DISTORTED_IMAGES) == []
    assert page.evaluate(LIST_OVERFLOWING_INLINE_MATH, PHONE_WIDTH) == []
    assert page.evaluate(LIST_OVERFLOWS_WITHOUT_HINT, PHONE_WIDTH) == []
    assert page.locator("figure").count() == page.locator(".downloads details").count()
    assert "^" not in "".join(page.locator("figcaption, .downloads pre").all_text_contents())
    page.close()


def test_contents_drawer_closes_on_a_tap_and_copy_buttons_are_visible_on_a_phone(browser):
    page, _ = open_page(browser, FIRST_CHAPTER_PATH, PHONE_WIDTH)
    expect(page.locator("button.copybtn:visible").first).to_have_css("opacity", "1")
    page.locator(".secondary-toggle:visible").first.click()
    page.locator("dialog[open]").get_by_role("link", name="The mean adversary").click()
    expect(page.locator("dialog[open]")).to_have_count(0)
    expect(page.get_by_role("heading", name="The mean adversary")).to_be_in_viewport()


def test_each_slider_changes_its_figure(browser):
    paths_with_slider = [
        path for path in PAGE_PATHS if 'class="slider"' in (SITE_DIRECTORY / path).read_text()
    ]
    assert len(paths_with_slider) >= 4
    for page_path in paths_with_slider:
        page, _ = open_page(browser, page_path, PHONE_WIDTH)
        slider = page.locator(".slider")
        initial_image = slider.locator("img:visible").get_attribute("src")
        initial_text = slider.inner_text()
        control = slider.locator("input")
        control.press("ArrowRight" if control.input_value() == "0" else "ArrowLeft")
        assert slider.locator("img:visible").get_attribute("src") != initial_image
        assert slider.inner_text() != initial_text
        assert control.get_attribute("aria-label") not in (None, "Frame")
        assert control.get_attribute("aria-valuetext") == slider.locator("output").inner_text()


@pytest.mark.parametrize("page_path", PAGE_PATHS)
def test_code_is_neither_clipped_nor_wrapped_at_desktop_width(browser, page_path):
    page, _ = open_page(browser, page_path, DESKTOP_WIDTH)
    page.eval_on_selector_all("details", "nodes => nodes.forEach(node => node.open = true)")
    assert page.evaluate(LIST_CLIPPED_CODE) == []
    assert page.evaluate(LIST_WRAPPED_CODE) == []
    assert page.evaluate(LIST_NEEDLESS_HINTS) == []
    page.close()


def test_notebook_downloads_from_a_file_url(browser):
    page, _ = open_page(browser, FIRST_CHAPTER_PATH, DESKTOP_WIDTH)
    with page.expect_download() as download_event:
        page.get_by_role("link", name="Notebook", exact=True).click()
    download = download_event.value
    assert download.suggested_filename == "01-setup.ipynb"
    assert json.loads(download.path().read_text())["cells"]


@pytest.mark.parametrize("file_format", ["PDF", "SVG", "CSV"])
def test_figure_downloads_from_a_file_url(browser, file_format):
    page, _ = open_page(browser, FIRST_CHAPTER_PATH, DESKTOP_WIDTH)
    with page.expect_download() as download_event:
        page.get_by_role("link", name=file_format, exact=True).first.click()
    download = download_event.value
    expected_file = SITE_DIRECTORY / "figures" / f"fig-one-curve.{file_format.lower()}"
    assert download.suggested_filename == expected_file.name
    assert download.path().read_bytes() == expected_file.read_bytes()


def test_gallery_starts_with_images_and_has_unique_titles(browser):
    page, _ = open_page(browser, "book/gallery.html", DESKTOP_WIDTH)
    assert page.locator(".sd-card img").first.bounding_box()["y"] < 500
    titles = [text.partition(": ")[2] for text in page.locator(".sd-card-title").all_inner_texts()]
    assert len(set(titles)) == len(titles) > 0


def test_each_api_example_runs_as_copied(browser):
    page, _ = open_page(browser, "book/api.html", DESKTOP_WIDTH)
    examples = click_copy_buttons(page, "button.copybtn")
    assert len(examples) >= 29
    for example in examples:
        exec(example, {})


def test_api_page_shows_members_signatures_and_links(browser):
    page, _ = open_page(browser, "book/api.html", DESKTOP_WIDTH)
    for name in (
        "Piecewise.edges",
        "Curves.mean",
        "Run.regret",
        "Estimate",
        "Exp3.ask",
        "Exp3.save",
    ):
        assert page.locator(f'[id="dispersion.{name}"]').count() == 1
    assert "tracking=False" in page.locator('[id="dispersion.Forecaster"]').inner_text()
    assert not any("_" in name[:1] for name in page.locator(".sig-param").all_inner_texts())
    tune_entry = page.locator('[id="dispersion.tune"] + dd')
    assert {"Parameters", "Returns"} <= set(tune_entry.inner_text().replace(":", " ").split())
    assert tune_entry.locator('a[href="#dispersion.Tuning"]').count() > 0


def test_citation_can_be_copied(browser):
    page, _ = open_page(browser, FIRST_CHAPTER_PATH, DESKTOP_WIDTH)
    page.locator(".downloads summary").first.click()
    assert "master seed" in click_copy_buttons(page, ".downloads button.copybtn")[0]


def test_gallery_card_links_to_its_figure(browser):
    page, _ = open_page(browser, "book/gallery.html", DESKTOP_WIDTH)
    card = page.locator(".sd-card").first
    assert "Greedy knapsack on five items" in card.inner_text()
    assert card.locator("a[download]").count() == 3
    card.locator("img").click()
    assert page.url.endswith("01-setup.html#fig-one-curve")


@pytest.mark.parametrize(
    ("query", "expected_url_part", "expected_excerpt_part"),
    [
        ("EXP3", "04-bandit", "EXP3"),
        ("key lemma", "02-dispersion", "lemma"),
        ("dispersion", "02-dispersion", "ispersion"),
        ("dp.tune_private", "#dispersion.tune_private", "private"),
        ("Theorem 3.1", "#thm-forecaster", "For every sequence"),
        ("Lemma 5.2", "#lem-dispersed", "bounded density"),
        ("Figure 2.3", "#fig-sums", "threshold"),
        ("conclusion", "conclusion.html", "Conclusion"),
        ("slack", "02-dispersion.html#", "slack"),
    ],
)
def test_search_from_a_file_url_ranks_the_definition_first_and_excerpts_only_prose(
    browser, query, expected_url_part, expected_excerpt_part
):
    page = browser.new_page()
    page.goto(f"{(SITE_DIRECTORY / 'search.html').as_uri()}?q={query}")
    page.get_by_text("Search finished").wait_for()
    first_result = page.locator("ul.search li").first
    assert expected_url_part in first_result.locator("a").get_attribute("href")
    expect(first_result.locator("p.context, span").first).to_be_visible()
    expect(first_result).to_contain_text(expected_excerpt_part)
    assert not any(markup in page.inner_text("ul.search") for markup in ("\\", "@misc", "Contents"))
    page.close()
