"""Time our code beside the stock library's: `python eval/speed/run.py NAME [--json]`.

Each side lives in a process of its own, so that it has its own peak memory. They take steps in turn, so that both
meet the same state of the machine, and never run at once.
"""

import argparse
import contextlib
import importlib
import json
import multiprocessing
import os
import resource
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

BENCHMARKS = {"grpo": "grpo_step", "search": "teacher_search", "jf": "mask_metrics", "track": "tracking"}
SIDES = ("ours", "baseline")


class Clock:
    """A side calls `start` and `stop` around each step. `start` waits for that side's turn."""

    def __init__(self, connection):
        self.connection = connection

    def start(self):
        self.connection.send("ready")
        self.connection.recv()
        self.started = time.perf_counter()

    def stop(self):
        self.connection.send(time.perf_counter() - self.started)


def run_side(module, side, folder, options, connection):
    with contextlib.redirect_stdout(sys.stderr):
        work = getattr(importlib.import_module(module), side)(folder, options, Clock(connection))
    torch = sys.modules.get("torch")
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    connection.send(
        {"work": work, "peak": torch.cuda.max_memory_allocated() if torch and torch.cuda.is_available() else resident}
    )


def compare(options):
    module, context = BENCHMARKS[options.name], multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as scratch:
        # Not here: a child's peak memory starts from its parent's.
        with ProcessPoolExecutor(1, context) as pool:
            pool.submit(prepare, module, Path(scratch), options).result()
        connections, waiting = {}, {}
        for side in SIDES:
            connections[side], theirs = context.Pipe()
            context.Process(target=run_side, args=(module, side, Path(scratch), options, theirs), daemon=True).start()
            theirs.close()
            waiting[side] = connections[side].recv()
        seconds = {side: [] for side in SIDES}
        for _ in range(options.steps):
            for side, connection in connections.items():
                connection.send("go")
                seconds[side].append(connection.recv())
                waiting[side] = connection.recv()  # "ready", or after the last step, the side's report
                print(f"{side}: {seconds[side][-1]:.2f} s", file=sys.stderr)
        for process in multiprocessing.active_children():
            process.join()
    ours, baseline = (waiting[side] for side in SIDES)
    quality = {
        f"{side}_quality": report["work"].pop("quality")
        for side, report in waiting.items()
        if "quality" in report["work"]
    }
    if ours["work"] != baseline["work"]:
        raise SystemExit(f"the sides did different work: {ours['work']} against {baseline['work']}")
    ours_s, baseline_s = (statistics.median(seconds[side]) for side in SIDES)
    return {
        "ours_s": ours_s,
        "baseline_s": baseline_s,
        "ratio": baseline_s / ours_s,
        "ours_peak_gb": ours["peak"] / 1e9,
        "baseline_peak_gb": baseline["peak"] / 1e9,
        "steps_s": seconds,
        "work": ours["work"],
        **quality,
    }


def prepare(module, folder, options):
    importlib.import_module(module).prepare(folder, options)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("name", choices=BENCHMARKS)
    parser.add_argument(
        "--steps", type=int, help="for each side, by default 3 (search and track: 1); the median counts"
    )
    parser.add_argument(
        "--model", default="HuggingFaceTB/SmolVLM2-256M-Video-Instruct", help="or random:7b, random:qwen"
    )
    parser.add_argument("--dtype", choices=["auto", "bfloat16", "float32"], default="auto")
    parser.add_argument("--frames", type=int, default=8)
    parser.add_argument("--frame_size", type=int, default=512)
    parser.add_argument("--group", type=int, default=8, help="rollouts per question")
    parser.add_argument("--tokens", type=int, default=64, help="tokens per rollout")
    parser.add_argument("--baseline_batch", type=int, default=2, help="rollouts per pass of the baseline")
    parser.add_argument("--checkpointing", action="store_true", help="activation checkpointing, on both sides")
    parser.add_argument("--questions", type=int, default=24, help="for search")
    parser.add_argument("--latency", type=float, default=0.5, help="seconds for each of the teacher's replies")
    parser.add_argument("--height", type=int, default=480, help="of the masks, for jf")
    parser.add_argument("--track_frames", type=int, default=16, help="for track")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    options.steps = options.steps or (1 if options.name in ("search", "track") else 3)
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    result = compare(options)
    print(json.dumps(result, indent=None if options.json else 2))


if __name__ == "__main__":
    main()
