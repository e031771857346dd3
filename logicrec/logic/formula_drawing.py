"""Rendering of a formula's DAG, from `Formula.to_graph`, as Graphviz DOT or SVG."""

from html import escape

import networkx

_ROW_HEIGHT, _COLUMN_GAP, _BOX_HEIGHT, _CHARACTER_WIDTH, _MARGIN = 36, 90, 26, 8, 8


def render_dot(graph: networkx.DiGraph) -> str:
    """Return `graph`, whose nodes have a `label`, as DOT text with boxes for terms and circles for connectives."""
    graph = networkx.convert_node_labels_to_integers(graph)
    lines = ["digraph formula {", "  rankdir=LR;"]
    for node, label in graph.nodes(data="label"):
        quoted = label.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
        lines.append(f'  {node} [label="{quoted}", shape={"circle" if graph.in_degree(node) else "box"}];')
    lines += [f"  {operand} -> {result};" for operand, result in graph.edges]
    return "\n".join([*lines, "}\n"])


def render_svg(graph: networkx.DiGraph) -> str:
    """Return `graph` as SVG: the terms on the left, oldest at the top, then one column per depth of connectives."""
    graph = networkx.convert_node_labels_to_integers(graph)
    columns = [sorted(nodes) for nodes in networkx.topological_generations(graph)]
    height = _ROW_HEIGHT * max(map(len, columns))
    boxes: dict[int, tuple[int, int, int]] = {}
    left = _MARGIN
    for nodes in columns:
        width = 2 * _MARGIN + _CHARACTER_WIDTH * max(len(graph.nodes[node]["label"]) for node in nodes)
        boxes |= {node: (left, round(height * (row + 0.5) / len(nodes)), width) for row, node in enumerate(nodes)}
        left += width + _COLUMN_GAP
    shapes = ['<rect width="100%" height="100%" fill="white"/>']
    for operand, result in graph.edges:
        (x1, y1, width), (x2, y2, _) = boxes[operand], boxes[result]
        shapes.append(f'<line x1="{x1 + width}" y1="{y1}" x2="{x2}" y2="{y2}" stroke="#888"/>')
    for node, (x, y, width) in boxes.items():
        shapes.append(
            f'<rect x="{x}" y="{y - _BOX_HEIGHT // 2}" width="{width}" height="{_BOX_HEIGHT}" rx="6" fill="#dde7f5"/>'
        )
        shapes.append(f'<text x="{x + width // 2}" y="{y + 4}">{escape(graph.nodes[node]["label"])}</text>')
    size = f'width="{left - _COLUMN_GAP + _MARGIN}" height="{height}"'
    style = 'font-family="monospace" font-size="13" text-anchor="middle"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size} {style}>', *shapes, "</svg>\n"])
