"""Renders the templates, so that users' names stay text in HTML, LaTeX and Markdown."""

import base64
import html
import re
from collections.abc import Callable, Sequence
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from orchestrator.report.sheets import Sheet, accuracy_sheet, difference_sheet
from orchestrator.report.study import Study
from orchestrator.wording import printable

LATEX = str.maketrans(
    {own: rf"\{own}" for own in "&%$#_{}"}
    # After a line break, [ and * would be read as its options. ` forms ligatures.
    | {own: f"{{{own}}}" for own in "[]*`"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r"\texttt{\char34}",
        "±": r"$\pm$",
        "†": r"\dag{}",
        "→": r"$\rightarrow$",
        "\N{MINUS SIGN}": "$-$",
    }
)


def _one_line(value: object) -> str:
    return re.sub(r"\s", " ", printable(value))


def latex(value: object) -> str:
    return _one_line(value).translate(LATEX).replace("--", "-{}-")


def markdown(value: object) -> str:
    return html.escape(re.sub(r"[\\`*_\[\]|~$#]", r"\\\g<0>", _one_line(value)), quote=False)


def _in_page(value: object) -> object:
    return value if isinstance(value, Markup) else printable(value)


def _data_uri(data: bytes, kind: str) -> Markup:
    return Markup("data:image/{};base64,").format(kind) + Markup(base64.b64encode(data).decode())


def _render(template: str, escape: Callable[[object], object], values: dict[str, Any], **syntax: Any) -> str:
    """`escape` sees every value that the template prints."""
    environment = Environment(
        loader=PackageLoader("orchestrator.report"),
        finalize=escape,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        **syntax,
    )
    environment.filters["data_uri"] = _data_uri
    return environment.get_template(template).render(values)


def page(**values: Any) -> str:
    return _render("page.html", _in_page, values, autoescape=True)


def _sheets(studies: Sequence[Study]) -> list[Sheet]:
    return [
        own
        for study in studies
        for own in (accuracy_sheet(study, study.rows), difference_sheet(study))
        if own
    ]


def markdown_tables(studies: Sequence[Study]) -> str:
    return _render("table.md", markdown, {"sheets": _sheets(studies)})


def latex_tables(studies: Sequence[Study]) -> str:
    # Jinja's braces would be lost among LaTeX's.
    marks = {"variable": ("<<", ">>"), "block": ("<%", "%>"), "comment": ("<#", "#>")}
    syntax = {
        f"{kind}_{end}_string": own[end == "end"] for kind, own in marks.items() for end in ("start", "end")
    }
    return _render("table.tex", latex, {"sheets": _sheets(studies)}, **syntax)
