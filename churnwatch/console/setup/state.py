"""What the set-up keeps in DATA_DIR/setup, so that a reload or a restart finds it as it was."""

from pathlib import Path
from typing import ClassVar, Literal, Self

import msgspec

from churn_core.errors import Answer, Question
from churn_io.disk import write_whole
from churn_io.settings import ANSWERS_FILE, SETUP_FOLDER, Settings, settings_of
from churn_io.sources.files.summary import TableUse

JobKind = Literal["read", "import", "undo", "backtest", "preview", "announce"]


class Stored(msgspec.Struct):
    """A record in a JSON file of its own. If the file is missing or damaged, the record has its defaults."""

    file: ClassVar[str]

    @classmethod
    def path(cls, data_dir: Path) -> Path:
        return data_dir / SETUP_FOLDER / cls.file

    @classmethod
    def read(cls, data_dir: Path) -> Self:
        try:
            return msgspec.json.decode(cls.path(data_dir).read_bytes(), type=cls)
        except (FileNotFoundError, msgspec.DecodeError):
            return cls()

    def save(self, data_dir: Path) -> None:
        self.path(data_dir).parent.mkdir(parents=True, exist_ok=True)
        write_whole(self.path(data_dir), msgspec.json.encode(self), mode=0o600)


class Journey(Stored):
    file = "journey.json"
    stage: Literal["unfinished", "offering", "finished"] = "unfinished"
    """While it is `offering`, the worklist offers to announce those who are at risk already."""


class Job(Stored):
    """The latest job."""

    file = "job.json"
    kind: JobKind | None = None
    arguments: dict[str, str] = {}
    state: Literal["running", "done", "failed"] = "done"
    task: str = "Starting"
    share_done: float = 0.0
    outcome: str = ""
    """The result in words, or the reason for the failure."""


class Upload(Stored):
    """Files that wait to be imported, and what they are read as. It quotes them, so it is deleted with them."""

    file = "upload/upload.json"
    names: dict[str, str] = {}
    """The user's name for each file, keyed by the name that it is stored under."""
    of_details: bool = False
    """Whether the files have a row for each customer, and no events."""
    tables: dict[str, TableUse] = {}
    """What became of each file's columns, keyed by its stored name."""
    answers: list[tuple[str, Answer]] = []
    """Each with the stored name of its file."""
    questions: list[Question] = []
    account: str = ""
    figures: dict[str, str] = {}
    doubts: list[str] = []
    objections: list[str] = []
    """Why the import stopped to ask for confirmation."""
    alerts: str = ""
    """For a later export, how many customers it would raise."""
    query: str = ""
    """The query that the one file is the result of, if this is the preview of a database."""


class Remembered(Stored):
    """The answers for each header that has been imported, by the header's key. They quote no rows."""

    file = ANSWERS_FILE
    answers: dict[str, list[Answer]] = {}

    @classmethod
    def added_to(cls, settings: Settings) -> Settings:
        own = {key: settings_of(answers) for key, answers in cls.read(settings.data_dir).answers.items()}
        return settings.model_copy(update={"files": settings.files | own})


class Finding(Stored):
    """The verdict of the latest backtest, which names no customer."""

    file = "verdict.json"
    imports: list[int] | None = None
    """The ids of the imports that it rests on."""
    at: str = ""
    headline: str = ""
    """Whether to go live, in the words of the backtest's report."""
    findings: list[str] = []
    caveats: list[str] = []
