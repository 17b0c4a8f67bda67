"""Results as people read them."""

from typing import Any


def show_figures(result: dict[str, Any]) -> str:
    return "\n".join(f"{name}: {value}" for name, value in result.items())


def show_table(result: dict[str, Any]) -> str:
    rows = [("stage", "accuracy", "evidence", "malformed", "count")]
    for stage, metrics in result["by_stage"].items():
        evidence = "-" if metrics["evidence"] is None else f"{metrics['evidence']:.1f}"
        rows.append((stage, f"{metrics['accuracy']:.1f}", evidence, metrics["malformed"], metrics["count"]))
        if "accuracy_blank_crops" in metrics:
            rows.append((f"{stage}, blank crops", f"{metrics['accuracy_blank_crops']:.1f}", "", "", metrics["count"]))
    width = max(len(row[0]) for row in rows)
    lines = [f"{name:<{width}}" + "".join(f"{cell:>11}" for cell in cells) for name, *cells in rows]
    if "export" in result:
        lines += ["", f"The trained adapter is in {result['export']}"]
    return "\n".join(lines)
