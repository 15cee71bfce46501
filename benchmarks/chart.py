"""Draw groups of bars as an SVG file."""

from html import escape

_LABELS, _BARS, _ROW = 270, 400, 20


def bar_chart(groups, highlight):
    """`groups` maps a title to each bar's label and seconds. Each group has a scale of its own."""
    parts, y = [], 0
    for title, bars in groups.items():
        parts.append(f'<text x="8" y="{(y := y + _ROW + 8)}" font-weight="bold">{escape(title)}</text>')
        for label, seconds in sorted(bars.items(), key=lambda bar: bar[1]):
            y, width = y + _ROW, _BARS * seconds / max(bars.values())
            colour = "#1f6feb" if label == highlight else "#9aa4b1"
            parts.append(f'<text x="{_LABELS - 8}" y="{y}" text-anchor="end">{escape(label)}</text>')
            parts.append(f'<rect x="{_LABELS}" y="{y - 12}" width="{width:.0f}" height="15" fill="{colour}"/>')
            parts.append(f'<text x="{_LABELS + width + 6:.0f}" y="{y}">{seconds:.0f} s</text>')
    size = f'width="{_LABELS + _BARS + 60}" height="{y + _ROW}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([opening, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])
