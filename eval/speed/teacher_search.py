"""A search at default settings, against the same search one call at a time. The teacher is a server on loopback."""

from mock_teacher import serve
from scenery import write_scenery

from cog.config.settings import Recipe
from cog.episode.samples import Sample, Task, Track
from cog.search.stage import Trees, run_search, tree_path
from cog.system.files import digest_each
from cog.video.boxes import Box

QUESTIONS_PER_VIDEO = 3


def prepare(folder, options):
    for seed, video in enumerate(dict.fromkeys(sample.task.video for sample in _samples(folder, options))):
        write_scenery(video, seed)


def ours(folder, options, clock):
    return _search(folder, "ours", options, clock, {})


def baseline(folder, options, clock):
    return _search(folder, "baseline", options, clock, {"concurrency": 1})


def _search(folder, side, options, clock, limit):
    import cog.models.endpoint.replies  # noqa: F401  (start-up is not what is compared)

    samples = _samples(folder, options)
    for step in range(options.steps):
        run = folder / f"{side}{step}"
        with serve(options.latency, keeps_requests=False) as server:
            recipe = Recipe(output_dir=run, teacher={"model": "mock", "base_url": server.url, **limit})
            clock.start()
            result = run_search(recipe, samples, Trees(run, recipe))
            clock.stop()
    trees = digest_each(tree_path(run, sample).read_text() for sample in samples)
    return {"questions": len(samples), "calls": result["calls"], "solved": result["solved"], "trees": trees}


def _samples(folder, options):
    evidence = (Track("thing", ((0, 1.5),), ((0, Box(0, 0, 0.5, 0.5)),)),)
    videos = [folder / f"{number // QUESTIONS_PER_VIDEO}.mp4" for number in range(options.questions)]
    tasks = [Task(str(n), video, f"What is thing {n}?", tuple("wxyz")) for n, video in enumerate(videos)]
    return [Sample(task, "y", evidence) for task in tasks]
