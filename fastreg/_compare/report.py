"""Self-contained HTML pages: no scripts, and nothing fetched."""

import base64
import io
from collections.abc import Callable
from functools import partial
from html import escape

from matplotlib import style
from matplotlib.figure import Figure

from fastreg import plot
from fastreg._compare import figures
from fastreg._compare.results import Comparison
from fastreg._compare.study import TIMED_COLUMNS, TIMED_ROWS, Study
from fastreg._document import as_html

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1b1b1b; background: #fff;
  max-width: 72rem; margin: 0 auto; padding: 1rem 1rem 3rem; overflow-wrap: break-word }
h1 { font-size: 1.7rem; line-height: 1.2 }
h2 { margin-top: 2.5rem; border-bottom: 1px solid #ccc }
h3 { font-size: 1rem; margin: 0 0 .3rem }
p { max-width: 50rem }
.verdict { background: #eef5fa; border-left: 4px solid #0072b2; padding: .3rem 1rem }
.verdict p { max-width: none; margin: .6rem 0 }
.grid { display: grid; gap: 1.5rem 2rem;
  grid-template-columns: repeat(auto-fill, minmax(min(26rem, 100%), 1fr)) }
.grid > * { min-width: 0; margin: 0 }
img { width: 100%; height: auto }
figcaption { font-weight: 600 }
table { border-collapse: collapse; font-size: .875rem; font-variant-numeric: tabular-nums }
th, td { padding: .2rem .6rem; border-bottom: 1px solid #ddd }
th, td[style*=right] { white-space: nowrap }
th { border-color: #888 }
@media (max-width: 30rem) { th, td { padding: .2rem .25rem } table { font-size: .78rem } }
"""
# The browser sets the text, in whatever script it is; a fixed salt makes equal figures equal.
_SVG = {"svg.fonttype": "none", "svg.hashsalt": "fastreg", "font.size": 10.5}


def _figure(caption: str, draw: Callable[..., object]) -> str:
    out = io.BytesIO()
    with style.context(["default", _SVG]):
        figure = Figure((5.0, 3.7), layout="constrained")
        draw(ax=(ax := figure.subplots()))
        if ax.get_xscale() == "linear":  # Matplotlib counts on short labels, and prices overlap.
            ax.locator_params(axis="x", nbins=5)
        figure.savefig(out, format="svg", dpi=150, metadata={"Date": None, "Creator": None})
    source = "data:image/svg+xml;base64," + base64.b64encode(out.getvalue()).decode()
    image = f'<img alt="Chart: {escape(caption)}" src="{source}">'
    return f"<figure><figcaption>{escape(caption)}</figcaption>{image}</figure>"


def _grid(cells: list[str], introduction: str = "") -> str:
    return f'{as_html([introduction])}<div class="grid">{"".join(cells)}</div>'


def _page(title: str, verdict: list[str], sections: dict[str, str]) -> str:
    body = "\n".join(f"<h2>{heading}</h2>\n{content}" for heading, content in sections.items())
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{escape(title)}</title><style>{_STYLE}</style></head>
<body><main><h1>{escape(title)}</h1>
<div class="verdict">{"".join(verdict)}</div>
{body}
</main></body></html>
"""


def _errors(caption: str, result: Comparison) -> str:
    return _figure(caption, partial(plot.errors, result.y, result.predictions))


def comparison_page(result: Comparison, title: str) -> str:
    best = result.y, result.predictions[result.best]
    charts = [
        _errors("Error distributions", result),
        _figure(f"{result.best}: predicted against actual", partial(plot.predicted, *best)),
        _figure(f"{result.best}: errors against predictions", partial(plot.residuals, *best)),
        _figure(f"{result.best}: errors against a normal distribution", partial(plot.qq, *best)),
    ]
    sections = {"Scores": as_html(result._scores())}
    if result.pairs:
        sections["Differences"] = as_html(result._tests())
    return _page(title, [as_html([result.verdict])], sections | {"Held-out errors": _grid(charts)})


def study_page(study: Study, title: str) -> str:
    sweeps, seed = study.sweeps, study.seeds[0]
    verdict = [f"<p><b>{escape(s.dial.heading)}.</b> {escape(s.verdict)}</p>" for s in sweeps]
    tables = [f"<div><h3>{escape(s.dial.heading)}</h3>{as_html([s.table()])}</div>" for s in sweeps]
    dials = [_figure(s.dial.title, partial(figures.error_against_dial, s)) for s in sweeps]
    drifts = [
        _figure(s.dial.heading, partial(figures.slopes_under_drift, s, seed))
        for s in sweeps
        if s.dial.ordered
    ]
    times = [
        _figure(caption, partial(figures.time_against, study, size))
        for size, caption in (
            ("rows", f"{TIMED_COLUMNS} columns"),
            ("columns", f"{TIMED_ROWS:,} rows"),
        )
    ]
    sections = {
        "Tables": _grid(tables, study.key),
        "Error against each dial": _grid(
            dials,
            "How far the held-out predictions lie from the noise-free signal. Lower is better.",
        ),
        "Error distributions": _grid(
            [_errors(s.dial.heading, s.example) for s in sweeps],
            "The first seed's held-out errors.",
        ),
        "Coefficients under drift": _grid(drifts, "The three slopes that move most, row by row."),
        "Time against rows and columns": _grid(
            times, "One fit at fixed settings, on the machine that made this page."
        ),
    }
    return _page(title, verdict, sections)
