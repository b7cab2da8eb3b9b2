"""Settings: flags first, then CHURNWATCH_* variables, then churnwatch.toml, then what is saved in DATA_DIR."""

import difflib
import json
import os
import pkgutil
import re
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Annotated, Any, Literal
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    FilePath,
    PlainValidator,
    SecretStr,
    StringConstraints,
    ValidationError,
    create_model,
    model_validator,
)
from pydantic_settings import (
    BaseSettings,
    NoDecode,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
    TomlConfigSettingsSource,
)

from churn_core import definitions
from churn_core.errors import Answer, UserError
from churn_core.events.message import Message
from churn_core.events.money import Currencies
from churn_core.events.vocabulary import Translation
from churn_core.model.card import Cell
from churn_core.times import DAY, HOUR, MINUTE, SECOND, parse_duration

PREFIX = "CHURNWATCH_"
FILE = "churnwatch.toml"
SAVED_FILE = "settings.json"
"""The file in DATA_DIR that holds the settings which were chosen in the console."""
SETUP_FOLDER = "setup"
"""`up` makes this folder in DATA_DIR for the console's set-up. The demo does not, and so has no set-up."""
ANSWERS_FILE = "headers.json"
"""In the set-up's folder, what the owner has said about the columns of their database and their exports."""
RESTORE_FOLDER = ".restoring"
"""This is in DATA_DIR while a restore is unfinished."""
MEANING_SETTINGS = ("timezone", "currency", "rates", "mapping", "customer_is", "churn", "horizon", "shop_id_prefix")
"""The settings that say what the stored data means. A backup holds them."""
UP_FILE = "up.json"
"""Those of MEANING_SETTINGS that `up` was last given, for `backup`, which is a command of its own."""
SERVERS_FILE = "servers.json"
"""The file in DATA_DIR in which `up` keeps the addresses and the passwords of its Kafka, Redis and console."""
WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")


def _threshold(value: Any) -> float | str:
    try:
        if value == "auto" or 0 < float(value) < 1:
            return "auto" if value == "auto" else float(value)
    except (TypeError, ValueError):
        pass
    raise ValueError("give `auto`, or a probability between 0 and 1")


def _definition(name: str) -> str:
    if name not in definitions.NAMES:
        raise ValueError(f"give one of {', '.join(definitions.NAMES)}")
    return name


def _weekly_at(text: str) -> str:
    found = re.fullmatch(rf"({'|'.join(WEEKDAYS)})[a-z]* +([01]?\d|2[0-3]):([0-5]\d)", text.strip().lower())
    if not found:
        raise ValueError("give a day and a time, such as `mon 08:00`")
    return f"{found[1]} {found[2]:0>2}:{found[3]}"


def _console_url(text: str) -> str:
    """A token or a sign-in's path that was pasted along with the address must never get into a link."""
    if not re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w./-]*)?", text.strip(), re.ASCII):
        raise ValueError("give the console's plain address, such as https://churn.example, with no token or login")
    return text.strip().rstrip("/")


def _rates(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if value.lstrip().startswith("{"):
        return json.loads(value)
    return {code: rate for code, _, rate in (pair.replace(":", "=").partition("=") for pair in value.split(","))}


class Milliseconds(int):
    """A duration that has been parsed. It prints with a unit, as it must be written."""

    def __str__(self) -> str:
        return f"{self / 1000:.3f}s"


Duration = Annotated[int, PlainValidator(lambda value: Milliseconds(parse_duration(str(value))))]
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,200}$")]
Threshold = Annotated[float | Literal["auto"], BeforeValidator(_threshold)]
HoldoutShare = Annotated[float, Field(ge=0, le=0.5)]
Currency = Annotated[str, StringConstraints(strip_whitespace=True, to_upper=True, pattern=r"^[A-Za-z]{3}$")]
Rate = Annotated[float, Field(gt=0, le=1e9)]
Port = Annotated[int, Field(ge=0, le=65535)]


DateOrder = Literal["day-first", "month-first"]
DecimalMark = Literal["point", "comma"]
AmountUnit = Literal["minor", "major"]
Kind = Literal["sales", "refunds", "subscriptions", "activity"]


class FileSettings(BaseModel, extra="forbid", frozen=True):
    """The settings that may differ from one file to the next."""

    column: list[str] = []
    mapping: dict[str, str] = {}
    kind: Kind | None = None
    dates: DateOrder | None = None
    decimal: DecimalMark | None = None
    timezone: ZoneInfo | None = None
    amount_unit: AmountUnit | None = None
    amount_currency: Currency | None = None


def _fit_for_a_file(given: dict[str, Any]) -> dict[str, Any]:
    """Check one file's settings, but keep them as they were given, so that they can be passed on as JSON."""
    FileSettings.model_validate(given)
    return given


VENDOR_NAMES = [vendor.name for vendor in pkgutil.iter_modules([str(Path(__file__).parent / "sources" / "vendors")])]
"""Each vendor's file brings the setting NAME_secret. The files are listed and not imported, as they import this one."""

if TYPE_CHECKING:

    class _VendorSecrets(BaseSettings): ...

else:
    _secrets = {f"{name}_secret": (SecretStr | None, None) for name in VENDOR_NAMES}
    _VendorSecrets = create_model("VendorSecrets", __base__=BaseSettings, **_secrets)


class Settings(_VendorSecrets, BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=PREFIX, env_ignore_empty=True, toml_file=FILE, frozen=True, validate_default=False
    )

    kafka_brokers: str = Field("127.0.0.1:9092", description="Kafka's host:port, or several with commas.")
    kafka_username: str | None = None
    kafka_password: SecretStr | None = None
    kafka_sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"] = "PLAIN"
    kafka_token_url: str | None = None
    """Turns OAUTHBEARER on, with the username and password as the client's id and secret."""
    kafka_token_scope: str | None = None
    kafka_sasl_extensions: dict[str, str] = {}
    kafka_aws_region: str | None = None
    """Turns OAUTHBEARER on, with tokens signed for Amazon MSK."""
    kafka_tls: bool | None = None
    """Whether to use TLS. By default it is on wherever there is a login or a certificate, so that no password is sent
    in clear.
    """
    kafka_ca_file: FilePath | None = None
    kafka_cert_file: FilePath | None = None
    """A client certificate and its key, in one PEM file."""
    redis_url: SecretStr = Field(SecretStr("redis://127.0.0.1:6379/0"), description="Where Redis is.")
    group: Name = Field("churnwatch", description="Names the consumer groups and prefixes the Redis keys.")
    orders_topic: Name = "orders"
    interactions_topic: Name = "interactions"
    alerts_topic: Name = "churn-alerts"
    dead_letter_topic: Name = "churn-dead-letters"
    holdout_topic: Name = "churn-alerts-holdout"
    scores_topic: Name = "churn-scores"
    partitions: int = Field(6, ge=1, description="For the topics that churnwatch creates.")
    timezone: ZoneInfo = Field(ZoneInfo("UTC"), description="The zone of timestamps that carry no offset.")
    column: list[str] = Field(
        [], description="[FILE:]FIELD=NAME: which column of a file holds a field. May be repeated."
    )
    kind: Kind | None = Field(None, description="What a table's rows are: sales, refunds, subscriptions or activity.")
    dates: DateOrder | None = Field(None, description="day-first or month-first.")
    decimal: DecimalMark | None = Field(None, description="A file's decimal mark: point or comma.")
    amount_unit: AmountUnit | None = Field(None, description="A table's amounts: minor (such as cents) or major.")
    amount_currency: Currency | None = Field(None, description="The currency of a table that names none.")
    mapping: dict[str, str] = Field(
        {}, description="FIELD=PATH, type:THEIRS=OURS or status:THEIRS=OURS. May be repeated."
    )
    files: dict[str, Annotated[dict[str, Any], AfterValidator(_fit_for_a_file)]] = {}
    """The `FileSettings` of particular files, keyed by a file's name, a pattern for it, or its header's key."""
    currency: Currency | None = Field(None, description="The shop's own currency, such as EUR.")
    rates: Annotated[dict[Currency, Rate], NoDecode, BeforeValidator(_rates)] = Field(
        {}, description="What one unit of each other currency is worth in the shop's own, as in USD=0.92,GBP=1.17."
    )
    customer_is: Literal["user", "account"] = Field(
        "user", description="Who the customer is in Segment's calls: user (userId), or account (groupId)."
    )
    schema_registry_url: SecretStr | None = None

    threshold: Threshold | None = Field(None, description="The risk at which to alert: auto, or a probability.")
    holdout_share: HoldoutShare | None = Field(None, description="The share of customers whose alerts are held out.")
    outage_grace: Duration = Field(DAY, description="How long to hold alerts after a gap in orders. Default: 1d.")
    dormant_after: Duration | None = Field(None, description="Drop customers from Redis after this much silence.")
    archive_keep: Duration | None = Field(None, description="Drop what is older than this from the archive.")
    churn: Annotated[str, AfterValidator(_definition)] | None = Field(
        None, description=f"What counts as churn: {', '.join(definitions.NAMES)}. Default: from the data."
    )
    horizon: Duration | None = Field(None, description="How far risk looks ahead. Default: from the data.")
    cell: Cell = Field("gru", description="The recurrent cell: gru, lstm or tanh.")
    units: int = Field(32, ge=1, le=512, description="The width of the recurrent cell.")
    layers: int = Field(1, ge=1, le=8, description="The depth of the recurrent cell.")
    lookback: Duration | None = Field(None, description="Learn only from this much of the recent past.")
    refresh_every: Duration = Field(DAY, description="How often the trainer fits a candidate. Default: 1d.")
    archive_every: Duration = Field(30 * SECOND, description="How often the trainer archives. Default: 30s.")
    device: Literal["auto", "cpu", "cuda"] = Field("auto", description="auto, cpu or cuda.")
    data_dir: Path = Field(Path("churnwatch-data"), description="Holds the archive and copies of models.")

    woocommerce_url: str | None = None
    woocommerce_key: SecretStr | None = None
    woocommerce_key_secret: SecretStr | None = None
    woocommerce_key_in_query: bool = False
    """For a host that strips the Authorization header. The key then shows in that host's access logs."""
    shop_id_prefix: str = Field("", pattern=r"^(shop\d+-)?$")
    """What WooCommerce's ids begin with, where an earlier shop had the same numbers. `pull` chooses and saves it."""
    stripe_key: SecretStr | None = None
    stripe_url: str | None = None
    shopify_shop: str | None = None
    shopify_client_id: str | None = None
    shopify_client_secret: SecretStr | None = None
    database_url: SecretStr | None = None
    database_query: str | None = None
    pull_every: Duration = Field(
        MINUTE, description="How often `pull` asks the shop for changes. Default: 1m, or 5m for Stripe or a database."
    )

    webhook_url: SecretStr | None = None
    webhook_secret: SecretStr | None = None
    webhook_auth_header: SecretStr | None = None
    webhook_content_type: Literal["application/json", "application/cloudevents+json"] = Field(
        "application/json", description="application/json, or application/cloudevents+json."
    )
    webhook_notices: bool = True
    """Whether webhooks are told when churnwatch is not watching, besides being sent alerts."""
    slack_url: SecretStr | None = None
    klaviyo_key: SecretStr | None = None
    klaviyo_url: str | None = None
    klaviyo_external_ids: bool = False
    """Whether Klaviyo's profiles have our customer ids as their external ids."""
    klaviyo_create_profiles: bool = False
    """Whether an alert about someone whom Klaviyo does not know may create their profile."""
    sync_profiles: bool = False
    hubspot_key: SecretStr | None = None
    hubspot_url: str | None = None
    segment_key: SecretStr | None = None
    segment_url: str | None = None
    segment_check_key: bool = True
    smtp_url: SecretStr | None = None
    mail_from: str | None = None
    mail_to: str | None = None
    weekly_at: Annotated[str, AfterValidator(_weekly_at)] = "mon 08:00"
    """When the open lists are mailed, in `timezone`."""
    console_url: Annotated[str, AfterValidator(_console_url)] | None = None
    """The address that links in mail and Slack begin with."""
    destinations: dict[str, dict[str, Any]] = Field({}, repr=False)
    """Further webhooks, Slack channels, mailboxes and CRMs, by name. `deliver` checks these and the routes."""
    routes: list[dict[str, Any]] = []
    digest_every: Duration = Field(HOUR, description="The least time between Slack digests. Default: 1h.")
    notice_after: Duration = MINUTE
    """How long a problem must last, or be over, before Slack and webhooks are told."""
    daily_budget: int | None = Field(None, ge=1, description="The most raises to deliver in a day.")
    console_token: SecretStr | None = None
    console_team_token: SecretStr | None = None
    """A second token, which opens everything but the settings."""
    console_user_header: str | None = None
    """The header in which a sign-in proxy names the user. The team's work is recorded under that name."""
    receive_token: SecretStr | None = None

    maven_url: str | None = None
    """A Maven repository that has the jars of Apache Kafka. Without one, Maven's own client fetches them."""

    log_format: Literal["text", "json"] = Field("text", description="text or json.")
    http_host: str = Field("127.0.0.1", description="The address to listen on.")
    http_port: Port | None = Field(None, description="The port to listen on. Each process has its default.")

    @classmethod
    def only(cls, /, **values: Any) -> "Settings":
        """Settings from these values and the defaults, with nothing from the environment or from a file."""
        settings = cls.__new__(cls)
        BaseModel.__init__(settings, **values)
        return settings

    def for_file(self, path: PurePath) -> "Settings":
        settings = self
        for own in (FileSettings(**own) for pattern, own in self.files.items() if names_file(pattern, path)):
            given = {name: getattr(own, name) for name in own.model_fields_set}
            joined = {"column": settings.column + own.column, "mapping": settings.mapping | own.mapping}
            settings = settings.model_copy(update=given | joined)
        return settings

    def for_header(self, key: str) -> "Settings":
        """These settings, with the answers that are remembered for a header wherever they say nothing themselves."""
        own = FileSettings(**self.files.get(key, {}))
        unsaid = {name: getattr(own, name) for name in own.model_fields_set if getattr(self, name) is None}
        joined = {"column": own.column + self.column, "mapping": own.mapping | self.mapping}
        return self.model_copy(update=unsaid | joined)

    def answered(self, answers: Iterable[Answer]) -> "Settings":
        """These settings, with what some answers mean."""
        own = settings_of(answers)
        joined = {"column": self.column + own.get("column", []), "mapping": self.mapping | own.get("mapping", {})}
        return self.model_copy(update=own | joined)

    def currencies(self) -> Currencies:
        return Currencies(self.currency, self.rates)

    def vocabulary(self) -> Translation:
        return Translation(self.mapping)

    @property
    def source_topics(self) -> tuple[str, str]:
        return self.orders_topic, self.interactions_topic

    @property
    def alert_topics(self) -> tuple[str, ...]:
        return self.alerts_topic, self.holdout_topic

    @property
    def erasures_topic(self) -> str:
        """The topic of tombstones. It is created when first needed, and no process fails for the lack of it."""
        return f"{self.alerts_topic}-erasures"

    @property
    def topics(self) -> list[str]:
        return [getattr(self, name) for name in type(self).model_fields if name.endswith("_topic")]

    @model_validator(mode="after")
    def _fit_together(self) -> "Settings":
        if len(set(self.topics)) < len(self.topics):
            raise ValueError("each topic needs a name of its own")
        if bool(self.kafka_username) != bool(self.kafka_password):
            raise ValueError("KAFKA_USERNAME and KAFKA_PASSWORD go together")
        if self.kafka_sasl_mechanism == "OAUTHBEARER" and not (self.kafka_token_url or self.kafka_aws_region):
            raise ValueError("OAUTHBEARER needs KAFKA_TOKEN_URL, or KAFKA_AWS_REGION for Amazon MSK")
        if self.kafka_aws_region and (self.kafka_token_url or self.kafka_username):
            raise ValueError("KAFKA_AWS_REGION logs in by itself, with no KAFKA_USERNAME or KAFKA_TOKEN_URL")
        if self.kafka_token_url and not self.kafka_username:
            raise ValueError("KAFKA_TOKEN_URL needs the client's id and secret, as KAFKA_USERNAME and KAFKA_PASSWORD")
        if self.kafka_token_url and self.kafka_tls is not False and not self.kafka_token_url.startswith("https://"):
            raise ValueError("KAFKA_TOKEN_URL must begin with https://, unless KAFKA_TLS is false")
        if self.rates and not self.currency:
            raise ValueError("RATES needs CURRENCY, the shop's own")
        words = "type:", "status:", "customer:"
        keys = [
            key for each in (self.mapping, *(own.get("mapping", {}) for own in self.files.values())) for key in each
        ]
        if wrong := [key for key in keys if key not in Message.__struct_fields__ and not key.startswith(words)]:
            raise ValueError(f"{wrong[0]!r} in mapping is not one of {', '.join(Message.__struct_fields__)}")
        return self

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return init_settings, env_settings, TomlConfigSettingsSource(settings_cls)


def secret_text(secret: SecretStr | None) -> str:
    """A secret's text, or empty if it is not set. It is stripped, as one read from a file often ends in a newline."""
    return secret.get_secret_value().strip() if secret else ""


def names_file(pattern: str, path: PurePath) -> bool:
    return bool(PurePath(pattern).parts) and (pattern in (path.name, str(path)) or path.match(pattern))


def split_by_file(flags: dict[str, Any]) -> dict[str, Any]:
    """Turn flags into settings. A flag of `FileSettings` may be given as `FILE:VALUE`, for that file alone."""
    settings = {name: value for name, value in flags.items() if name not in FileSettings.model_fields}
    for name in flags.keys() - settings.keys():
        for text in flags[name] or ():
            value = {"column": r"[^:=]*=.*", "mapping": r"(?:type|status|customer):.*|[^:=]*=.*"}.get(name, "[^:]*")
            match = re.fullmatch(rf"(?:(.+?):)??({value})", text, re.S)
            if not match or (name == "mapping" and "=" not in match[2]):
                raise UserError(f"--{'map takes KEY=VALUE' if name == 'mapping' else 'column takes FIELD=NAME'}.")
            own = settings.setdefault("files", {}).setdefault(match[1], {}) if match[1] else settings
            if name == "mapping":
                key, _, ours = match[2].rpartition("=")
                own.setdefault(name, {})[key.strip()] = ours.strip()
            else:
                own[name] = [*own.get(name, []), match[2]] if name == "column" else match[2]
    return settings


def settings_of(answers: Iterable[Answer]) -> dict[str, Any]:
    """The `FileSettings` that some answers mean, as they would stand in churnwatch.toml."""
    flags: dict[str, list[str]] = {}
    for answer in answers:
        flags.setdefault(answer.setting, []).append(answer.value)
    return split_by_file(flags)


def as_given(settings: Settings) -> dict[str, Any]:
    """The settings that are not left to their defaults, in the form that they are given in, and with their secrets."""
    values = {name: getattr(settings, name) for name in sorted(settings.model_fields_set)}
    plain = {name: each.get_secret_value() if isinstance(each, SecretStr) else each for name, each in values.items()}
    return {
        name: each if isinstance(each, dict | list) else str(each) for name, each in plain.items() if each is not None
    }


def read_saved(data_dir: Path, name: str = SAVED_FILE) -> dict[str, Any]:
    """The settings in one of DATA_DIR's files. A bad value is an error that names the file."""
    saved = read_json(data_dir, name)
    try:
        Settings.only(**saved)
    except ValidationError as error:
        raise UserError(f"{_in_words(error, name)} Mend that in {data_dir / name}.") from None
    except OSError as error:
        raise UserError(f"A file that {data_dir / name} names cannot be read: {error.strerror}.") from None
    return saved


def read_json(data_dir: Path, name: str) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes())) if (file := data_dir / name).exists() else {}
    except (ValueError, TypeError):
        raise UserError(f"{data_dir / name} is damaged. Remove it, and give those settings again.") from None


def has_own_servers(settings: Settings) -> bool:
    """Whether these settings reach the Kafka that `up` keeps in their DATA_DIR."""
    return bool(read_saved(settings.data_dir, SERVERS_FILE).get("kafka_brokers") == settings.kafka_brokers)


def save_settings(data_dir: Path, changes: Mapping[str, Any], name: str = SAVED_FILE) -> None:
    """Change the settings that are saved in DATA_DIR. None removes one. If a value is bad, nothing is saved."""
    from churn_io.disk import write_whole

    saved = {key: value for key, value in (read_json(data_dir, name) | dict(changes)).items() if value is not None}
    checked_settings(saved)
    write_whole(data_dir / name, json.dumps(saved, indent=2).encode(), mode=0o600)


def load_settings(**flags: Any) -> Settings:
    given = checked_settings(flags)
    saved = read_saved(given.data_dir)
    # The passwords of `up`'s own servers must not go to any others.
    if given.model_fields_set.isdisjoint(("kafka_brokers", "redis_url")):
        saved |= read_saved(given.data_dir, SERVERS_FILE)
    saved = {name: value for name, value in saved.items() if name not in given.model_fields_set}
    return checked_settings(flags | saved) if saved else given


def checked_settings(flags: dict[str, Any]) -> Settings:
    """Read and check the settings. An error message never repeats a value, since it may be a secret."""
    for variable in os.environ:
        name = variable.upper().removeprefix(PREFIX).lower()
        if variable.upper().startswith(PREFIX) and name not in Settings.model_fields:
            raise UserError(f"{variable} is not a setting.{_suggestion(name, PREFIX)}")
    try:
        return Settings(**{name: value for name, value in flags.items() if value is not None})
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise UserError(f"{FILE} is not valid TOML: {error}") from None
    except SettingsError:
        raise UserError(
            "CHURNWATCH_COLUMN and _ROUTES must be JSON lists, and CHURNWATCH_MAPPING, _DESTINATIONS and "
            "_KAFKA_SASL_EXTENSIONS JSON objects."
        ) from None
    except ValidationError as error:
        raise UserError(_in_words(error, FILE)) from None


def _in_words(error: ValidationError, file: str) -> str:
    problem = error.errors()[0]
    name = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        return f"{name} in {file} is not a setting.{_suggestion(name)}"
    return f"Setting{' ' + name if name else 's'}: {problem['msg'].removeprefix('Value error, ')}."


def _suggestion(name: str, prefix: str = "") -> str:
    close = difflib.get_close_matches(name.lower(), list(Settings.model_fields), 1)
    return f" Did you mean {prefix + close[0].upper() if prefix else close[0]}?" if close else ""
