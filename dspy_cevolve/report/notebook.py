"""What a run shows in Jupyter."""

from html import escape

from .._util.extras import MissingExtra
from ..store.record import RunRecord
from .page import render


def notebook_html(run: RunRecord) -> str:
    """The report in a frame that can reach neither the notebook nor its kernel; without the extra, the summary."""
    try:
        page = render(run, in_notebook=True)
    except MissingExtra as missing:
        return f"<pre>{escape(run.summary())}</pre><p>The full report is not shown. {escape(str(missing))}</p>"
    return (
        '<iframe title="C-Evolve report" sandbox="allow-scripts" '
        f'style="width: 100%; height: 760px; border: 1px solid #dfe3e9" srcdoc="{escape(page)}"></iframe>'
    )
