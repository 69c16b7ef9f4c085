"""Reads a report back."""

import base64
from xml.etree import ElementTree

from bs4 import BeautifulSoup


def read_page(folder):
    return BeautifulSoup((folder / "report.html").read_bytes(), "html.parser")


def embedded(image):
    return base64.b64decode(image["src"].partition("base64,")[2])


def chart_texts(page):
    """By file name."""
    return {
        own["title"]: {*ElementTree.fromstring(embedded(own)).itertext()} for own in page.select(".chart")
    }


def table_rows(table):
    return [[" ".join(cell.text.split()) for cell in row.select("th, td")] for row in table.select("tr")]
