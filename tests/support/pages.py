"""Reads the report as its reader does."""

from playwright.sync_api import expect

PHONE = {"viewport": {"width": 360, "height": 740}}


def shown(page):
    return [box.get_attribute("data-cell") for box in page.locator("#grid [data-cell]:visible:not(.other)").all()]


def found(page, query):
    page.get_by_label("Search").fill(query)
    return shown(page)


def copied(button):
    """By keyboard."""
    button.focus()
    button.page.keyboard.press("Enter")
    expect(button).to_have_text("Copied")
    return button.page.evaluate("navigator.clipboard.readText()")


def unfold(page):
    page.evaluate("for (const one of document.querySelectorAll('details')) one.open = true")


def compare(page, start, goal):
    """The outcome by model and back end."""
    page.locator("[name=from]").select_option(start)
    page.locator("[name=to]").select_option(goal)
    for summary in page.locator("#comparison > details > summary").all():
        summary.click()
        expect(summary.locator("xpath=../div")).to_be_visible()
    listed = "rows => rows.map(row => [row.cells[0].firstChild.textContent.trim(), row.cells[1].textContent])"
    return dict(page.locator("#comparison .pairs > tbody > tr").evaluate_all(listed))


def colour(locator, part="color"):
    return locator.evaluate(f"one => getComputedStyle(one).{part}")
