"""`--report`: one self-contained page with the summary, a plot of error by layer, and a sortable table."""

from __future__ import annotations

import html
import math
from collections.abc import Sequence
from importlib.resources import files
from string import Template

from converter.report import Comparison, ModelReport, Report, Verification
from converter.report.text import printable, tensor_text, verification_text

_WIDTH, _HEIGHT, _LEFT, _MARGIN = 920, 280, 52, 16
_LOWEST, _HIGHEST = -8, 1  # the range of the error axis, in powers of ten


def render_page(title: str, report: Report) -> str:
    models: dict[str, ModelReport] = report.models or {"": report}
    template = Template((files(__package__) / "page.html").read_text(encoding="utf-8"))
    return template.substitute(
        title=_text(title),
        status=report.verification.status,
        sections="\n".join(_section(name, model) for name, model in models.items()),
    )


def _text(value: object) -> str:
    return html.escape(printable(str(value)))


def _section(name: str, model: ModelReport) -> str:
    result, first = model.verification, model.verification.first_divergence
    facts = [
        ("Result", verification_text(result)),
        ("First divergence", first and f"{first.name} ({first.operator}): {first.message}"),
        ("Cause", result.cause),
        ("Inputs", "; ".join(map(tensor_text, model.inputs))),
        ("Outputs", "; ".join(map(tensor_text, model.outputs))),
        ("Nodes", model.nodes),
        *(("Note", note) for note in result.notes),
    ]
    parts = [f"<h2>{_text(name)}</h2>"] if name else []
    parts.append("<dl>" + "".join(f"<dt>{term}</dt><dd>{_text(fact)}</dd>" for term, fact in facts if fact) + "</dl>")
    if result.outputs:
        parts += ["<h3>Outputs</h3>", _table(result.outputs)]
    if result.layers:
        parts += ["<h3>Relative error by layer</h3>", _plot(result), _table(result.layers)]
    return "\n".join(parts)


def _table(rows: Sequence[Comparison]) -> str:
    titles = (
        "#",
        "Name",
        "Operator",
        "Relative error",
        "Absolute error",
        "Cosine similarity",
        "Top-1 agreement",
        "Result",
    )
    lines = ["<table><thead><tr>", *(f"<th><button>{title}</button></th>" for title in titles), "</tr></thead><tbody>"]
    for index, row in enumerate(rows, 1):
        cells = [
            _number(index, "d"),
            f"<td>{_text(row.name)}</td><td>{_text(row.operator or '')}</td>",
            _number(row.relative_error, ".1e"),
            _number(row.absolute_error, ".1e"),
            _number(row.cosine_similarity, ".6f"),
            _number(row.top1_agreement, ".1%"),
            f"<td>{_text(row.message or 'agrees')}</td>",
        ]
        lines.append(f'<tr class="{"agrees" if row.agrees else "differs"}">{"".join(cells)}</tr>')
    return "".join([*lines, "</tbody></table>"])


def _number(value: float | None, spec: str) -> str:
    return f'<td data-value="{-1 if value is None else value}">{"" if value is None else format(value, spec)}</td>'


def _height_of(error: float) -> float:
    power = min(max(math.log10(max(error, 1e-30)), _LOWEST), _HIGHEST)
    return round(_MARGIN + (_HEIGHT - 3 * _MARGIN) * (_HIGHEST - power) / (_HIGHEST - _LOWEST), 1)


def _plot(result: Verification) -> str:
    def level(kind: str, error: float, label: str, x: int) -> str:
        y = _height_of(error)
        text = f'<text x="{x}" y="{y + (4 if x < _LEFT else -5)}">{label}</text>'
        return f'<g class="{kind}"><path d="M{_LEFT} {y}H{_WIDTH}"/>{text}</g>'

    parts = [level("grid", 10.0**power, f"1e{power}", _LEFT - 6) for power in range(_LOWEST, _HIGHEST + 1)]
    parts.append(level("allowed", result.tolerance or 0, "allowed in the outputs", _WIDTH - 4))
    step = (_WIDTH - _LEFT) / len(result.layers)
    for index, layer in enumerate(result.layers):
        measured = layer.relative_error is not None and "NaN" not in (layer.message or "")
        error = layer.relative_error or 0 if measured or layer.agrees else math.inf
        parts.append(
            f'<circle class="{"agrees" if layer.agrees else "differs"}" cx="{_LEFT + step * (index + 0.5):.1f}" '
            f'cy="{_height_of(error)}" r="{min(max(step / 2, 2), 4):.1f}"><title>{_text(layer.name)}</title></circle>'
        )
    parts.append(f'<text x="{_WIDTH}" y="{_HEIGHT - 8}">layers, in the order in which they run</text>')
    return f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="Error by layer">{"".join(parts)}</svg>'
