"""A GRPO step of Qwen2.5-VL's architecture: `python eval/speed/sweep.py FOLDER` writes a table and a chart there.

The baseline is the stronger one, with its vision features memoised. Run again, it does only the points that are left.
"""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure
from run import compare, parse_options

POINTS = [(4, 8, 0), (16, 8, 0), (64, 8, 0), (16, 2, 0), (16, 4, 0), (16, 16, 0), (16, 8, 2)]
"""Frames, G and glimpses."""


def measure(folder, frames, group, glimpses):
    words = "grpo_cached --model random:qwen-small --frame_size 224 --steps 2"
    words += f" --frames {frames} --group {group} --glimpses {glimpses}"
    words += " --tokens 32" * bool(glimpses)
    if not (path := folder / f"{frames}-{group}-{glimpses}.json").exists():
        path.write_text(json.dumps(compare(parse_options(words.split()))))
    result = json.loads(path.read_text())
    return result | result["ours_notes"]


def table(results):
    lines = [
        "frames | G | glimpses | ours | baseline's | ratio | token limit | update, of peak",
        "--- | " * 7 + "---",
    ]
    for point, result in results.items():
        seconds = [f"{result[side]:.1f} s" for side in ("ours_s", "baseline_s")]
        ratios = [f"{result['ratio']:.1f}", f"{result['token_limit']:.1f}", f"{result['update_share_of_peak']:.0%}"]
        lines.append(" | ".join([*map(str, point), *seconds, *ratios]))
    return "".join(f"| {line} |\n" for line in lines)


def chart(results):
    figure = Figure((7.5, 3.2), layout="constrained")
    panel, places = figure.subplots(), range(len(results))
    panel.barh(places, [result["ratio"] for result in results.values()], 0.6, label="measured")
    limits = [result["token_limit"] for result in results.values()]
    panel.plot(limits, places, "k|", markersize=14, markeredgewidth=2, label="G(P + R) / (P + GR)")
    names = [f"{frames} frames, G = {g}" + f", {looks} glimpses" * bool(looks) for frames, g, looks in results]
    panel.set_yticks(places, names)
    panel.set(xlabel="times as fast as TRL with memoised vision features", ylim=(len(results) - 0.5, -0.5))
    panel.legend()
    return figure


if __name__ == "__main__":
    (folder := Path(sys.argv[1])).mkdir(parents=True, exist_ok=True)
    results = {point: measure(folder, *point) for point in POINTS}
    (folder / "sweep.md").write_text(table(results))
    chart(results).savefig(folder / "sweep.png", dpi=110)
    print(table(results))
