"""A GRPO step on other work than the headline's: `python eval/speed/sweep.py FOLDER` writes a table and a chart there.

The baseline is the stronger one, with its vision features memoised. Run again, it does only the points that are left.
"""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure
from run import compare, parse_options

MODELS = {"Qwen2.5-VL, small": "--model random:qwen-small --frame_size 224", "SmolVLM2": ""}
POINTS = [  # model, frames, G, glimpses
    *(("Qwen2.5-VL, small", frames, 8, 0) for frames in (4, 16, 64)),
    *(("Qwen2.5-VL, small", 16, group, 0) for group in (2, 4, 16)),
    ("Qwen2.5-VL, small", 16, 8, 2),
    *(("SmolVLM2", frames, 8, 0) for frames in (4, 16)),
    *(("SmolVLM2", 8, group, 0) for group in (2, 16)),
    ("SmolVLM2", 8, 8, 2),
]


def measure(folder, model, frames, group, glimpses):
    words = f"grpo_cached {MODELS[model]} --steps 2 --frames {frames} --group {group} --glimpses {glimpses}"
    words += " --tokens 32" * bool(glimpses)
    if not (path := folder / f"{model}, {frames}, {group}, {glimpses}.json").exists():
        path.write_text(json.dumps(compare(parse_options(words.split()))))
    result = json.loads(path.read_text())
    return result | result["ours_notes"]


def table(results):
    lines = [
        "model | frames | G | glimpses | ours | baseline's | ratio | token limit | update, of peak",
        "--- | " * 8 + "---",
    ]
    for point, result in results.items():
        seconds = [f"{result[side]:.1f} s" for side in ("ours_s", "baseline_s")]
        ratios = [f"{result['ratio']:.1f}", f"{result['token_limit']:.1f}", f"{result['update_share_of_peak']:.0%}"]
        lines.append(" | ".join([*map(str, point), *seconds, *ratios]))
    return "".join(f"| {line} |\n" for line in lines)


def chart(results):
    figure = Figure((8, 4.2), layout="constrained")
    panel, places = figure.subplots(), range(len(results))
    panel.barh(places, [result["ratio"] for result in results.values()], 0.6, label="measured")
    limits = [result["token_limit"] for result in results.values()]
    panel.plot(limits, places, "k|", markersize=14, markeredgewidth=2, label="G(P + R) / (P + GR)")
    names = [f"{m}: {frames} frames, G = {g}" + f", {looks} glimpses" * bool(looks) for m, frames, g, looks in results]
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
