"""The report as one HTML page that loads nothing and runs nothing."""

import base64
from importlib import resources

import jinja2

from fisherscope.core.findings import Findings
from fisherscope.render import report_plots, report_text
from fisherscope.render.figures import image
from fisherscope.render.report_screen import highlights

_PAGE_ROWS = 40


def page(findings: Findings) -> str:
    def plot(name: str) -> str:
        figure = report_plots.single(getattr(report_plots, f"draw_{name}"), findings)
        svg = base64.b64encode(image(figure, "svg")).decode()
        return f"data:image/svg+xml;base64,{svg}"

    chosen = next(model for model in findings.models if model.name == findings.recommended)
    source = resources.files(__package__).joinpath("report.html.jinja").read_text("utf-8")
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    return environment.from_string(source).render(
        report=findings,
        text=report_text,
        highlights=highlights(findings),
        plot=plot,
        most_rows=_PAGE_ROWS,
        chosen=report_text.label(findings, chosen),
    )
