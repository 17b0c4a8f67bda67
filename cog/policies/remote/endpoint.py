"""An endpoint whose every reply is journalled as it arrives, so that a rerun pays for nothing twice."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import wait
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from cog.episode.samples import Task
from cog.errors import SampleError
from cog.files import FORMAT, digest, file_for
from cog.journal import Record, append, read_journal
from cog.policies.dialogue import Dialogue, Reply
from cog.policies.remote.client import Client, tokens_of
from cog.settings import Teacher
from cog.video.pictures import Picture, base64_jpeg, render

_FAILED_BEFORE = "failed"


@contextmanager
def connect(settings: Teacher, journal_dir: Path | None) -> Iterator[Callable[..., "Topic"]]:
    """Yield a function that opens a topic by name. Topics share one limit and one budget."""
    spent: Counter[str] = Counter()
    if journal_dir and (settings.budget_calls, settings.budget_tokens) != (None, None):
        for path in journal_dir.glob("*/*.jsonl"):
            replies = [record for record in read_journal(path) if "usage" in record]
            spent.update(calls=len(replies), tokens=sum(map(tokens_of, replies)))
    with Client(settings, spent) as client:
        yield partial(Topic, client, journal_dir)


class Topic:
    """All that is asked about one sample, with a journal file of its own.

    A reply's key is its request and how often that was asked before, never when it arrived. So the same questions
    get the same replies on every run.
    """

    def __init__(
        self,
        client: Client,
        journal_dir: Path | None,
        name: str,
        task: Task | None = None,
        temperature: float | None = None,
    ) -> None:
        name = f"{name} {task.id}" if task else name
        self.client, self.name = client, name
        self.usage: Counter[str] = Counter()
        """Tokens of the replies handed out, whichever run paid for them."""
        self._path = journal_dir and file_for(journal_dir, name, ".jsonl")
        self._known = {record["key"]: record for record in read_journal(self._path)} if self._path else {}
        self._asked: Counter[str] = Counter()
        self._urls: dict[Picture, str] = {}
        self._lock = threading.Lock()

    def ask(self, dialogues: Sequence[Dialogue]) -> list[Reply]:
        keys = [self._key(dialogue) for dialogue in dialogues]
        # A sample that failed in an earlier run says nothing new about the endpoint.
        topic = None if _FAILED_BEFORE in self._known else self.name
        unknown = {key: dialogue for key, dialogue in zip(keys, dialogues, strict=True) if key not in self._known}
        requests = {key: self._messages(dialogue) for key, dialogue in unknown.items()}
        sent = [self.client.submit(messages, partial(self._keep, key), topic) for key, messages in requests.items()]
        wait(sent)
        records = [self._known[key] for key in keys if key in self._known]
        for record in records:
            self.usage.update(record["usage"], calls=1)
        if errors := [error for future in sent if (error := future.exception())]:
            error = min(errors, key=lambda error: isinstance(error, SampleError))
            if isinstance(error, SampleError) and topic:
                self._keep(_FAILED_BEFORE, {"reason": str(error)})
            raise error
        # Equal requests race for a server's replies, so these are dealt among them in an order of their own.
        requested = [key.partition("-")[0] for key in keys]
        waiting = sorted(zip(requested, records, strict=True), key=lambda pair: (pair[0], digest(pair[1]["text"])))
        dealt = dict(zip(sorted(range(len(keys)), key=requested.__getitem__), waiting, strict=True))
        return [_reply(dealt[position][1]) for position in range(len(keys))]

    def remember(self, name: Any, compute: Callable[[], Any]) -> Any:
        """Journal something that requests are built from, which might not come out the same a second time."""
        if (key := digest(name)) not in self._known:
            self._keep(key, {"value": compute()})
        return self._known[key]["value"]

    def _keep(self, key: str, record: Record) -> None:
        with self._lock:
            self._known[key] = record
            if self._path:
                append(self._path, [{"format": FORMAT, "key": key, **record}])

    def _key(self, dialogue: Dialogue) -> str:
        """Pictures count by what they show, so a reply that is known costs no decoding."""
        said = [
            (role, [part if isinstance(part, str) else (part.content, part.side) for part in message])
            for role, message in dialogue
        ]
        request = digest([self.client.settings.model, self.client.settings.request, said])
        self._asked[request] += 1
        return f"{request}-{self._asked[request]}"

    def _messages(self, dialogue: Dialogue) -> list[Any]:
        new = {part for _, message in dialogue for part in message if isinstance(part, Picture)} - self._urls.keys()
        for picture, image in render({picture: picture.size for picture in new}):
            self._urls[picture] = f"data:image/jpeg;base64,{base64_jpeg(image, 90)}"
        return [
            {"role": role, "content": list(map(self._part, message)) if role == "user" else message[0]}
            for role, message in dialogue
        ]

    def _part(self, part: str | Picture) -> dict[str, Any]:
        if isinstance(part, str):
            return {"type": "text", "text": part}
        return {"type": "image_url", "image_url": {"url": self._urls[part]}}


def _reply(record: Record) -> Reply:
    return Reply(record["text"], record["fault"], tuple(record["logprobs"]))
