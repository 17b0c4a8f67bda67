"""A stage's folder. It remembers the settings that filled it, and refuses work under any others."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cog import ranks
from cog.errors import UserError, some_of
from cog.files import digest, link, read_record, write_record
from cog.pipeline.recipes import flatten


@dataclass(frozen=True)
class Stage:
    folder: Path
    settings: dict[str, Any]
    """Everything that shapes the stage's output, the earlier stages' settings included."""

    @property
    def started(self) -> bool:
        """Whether the folder holds work. A stage that failed before it made any may be tried another way."""
        return any(path.name != "settings.json" and path.stat().st_size for path in self._files())

    @property
    def finished(self) -> bool:
        return (self.folder / "result.json").exists()

    def check(self) -> None:
        if not self.started:
            return
        before, now = dict(flatten(read_record(self.folder / "settings.json"))), dict(flatten(self.settings))
        changes = [
            f"{key} was {before.get(key)}, now {now.get(key)}"
            for key in before | now
            if before.get(key) != now.get(key)
        ]
        if changes:
            raise UserError(
                f"{self.folder} was made with other settings ({some_of(changes)}): "
                "use another --output_dir, or delete that folder"
            )

    def run(self, work: Callable[[Path], dict[str, Any]]) -> dict[str, Any]:
        """Do the work unless it is done, and return its result. `work` resumes from whatever is in the folder.

        Every rank does `work`. The main one decides, and keeps the records. A result that counts samples as
        `unfinished` is not kept, so the next run goes on with them.
        """
        if ranks.on_main(self._begin):
            result = work(self.folder)
            if result.get("unfinished"):
                return result
            ranks.on_main(lambda: write_record(self.folder / "result.json", result))
        return ranks.on_main(lambda: read_record(self.folder / "result.json"))

    def share(self, store: Path) -> None:
        """Make the folder a link into `store`, where every run with these settings finds the same work."""
        link(self.folder, store / f"{self.folder.name}-{digest(self.settings)[:8]}")

    def run_on_main(self, work: Callable[[Path], dict[str, Any]]) -> dict[str, Any]:
        return self.run(lambda folder: ranks.on_main(lambda: work(folder)))

    def _begin(self) -> bool:
        self.check()
        if not self.finished:
            write_record(self.folder / "settings.json", self.settings)
        return not self.finished

    def _files(self) -> Iterator[Path]:
        return (path for path in self.folder.rglob("[!.]*") if path.is_file())
