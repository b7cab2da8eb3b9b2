"""An installation whose processes and commands each have only the rights that the security page lists."""

import os
import re
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path
from subprocess import CompletedProcess
from unittest.mock import patch

import pytest
from confluent_kafka.admin import AclBinding, AclBindingFilter

from churn_io.settings import Settings
from churnwatch.cli.app import main
from tests.harness.installation import Installation, wait_for

_PAGE = (Path(__file__).parents[2] / "docs/reference/security.md").read_text()
_ROWS = [[cell.strip() for cell in line.split("|")[1:-1]] for line in _PAGE.splitlines() if line.startswith("|")]
KAFKA_ROWS = {name: row for row in _ROWS if len(row) == 6 for name in re.findall("`(.*?)`", row[0])}
REDIS_RULES = {row[0]: row[1].strip("`") for row in _ROWS if row[0] in ("read", "write")}


class Restricted(Installation):
    """Each logs in under its own name, by OAuth. Our own look-ups go by the installation's unrestricted settings."""

    def __init__(self, broker, redis_url, folder, tokens, **settings):
        super().__init__(broker, redis_url, folder, **settings)
        self.tokens, self.used = tokens, set()
        for name, row in KAFKA_ROWS.items():
            self.set_redis_rules(name, "reset", "on", f">{self.settings.kafka_password.get_secret_value()}")
            self.set_redis_rules(name, *REDIS_RULES.get(row[5], "").replace("churnwatch", self.settings.group).split())
        self.grant(*((name, *right) for name in KAFKA_ROWS for right in self.listed_rights(name)))

    def listed_rights(self, name):
        """Each as (operation, kind of resource, its name)."""
        fields = Settings.model_fields
        ours = {fields[field].default: getattr(self.settings, field) for field in fields if field.endswith("_topic")}
        ours["churn-alerts-erasures"] = self.settings.erasures_topic
        _, *topics, groups, _ = KAFKA_ROWS[name]
        return [
            (operation, "topic", ours[topic])
            for operation, cell in zip(("Read", "Write", "Describe"), topics, strict=True)
            for topic in re.findall("`(.*?)`", cell)
        ] + [
            (operation, "group", self.settings.group + end)
            for operation, end in re.findall(r"(\w+) `churnwatch(.*?)`", groups)
        ]

    def user(self, name):
        return f"{self.settings.group}-{name}"

    def set_redis_rules(self, name, *rules):
        self.store.redis.client.execute_command("ACL SETUSER", self.user(name), *rules)

    def _acl(self, kind_of_acl, name, operation, kind, resource):
        return kind_of_acl(kind, resource, "literal", f"User:{self.user(name)}", "*", operation, "allow")

    def _in_force(self, right):
        return self.broker.admin.describe_acls(self._acl(AclBindingFilter, *right)).result()

    def grant(self, *rights):
        for made in self.broker.admin.create_acls([self._acl(AclBinding, *right) for right in rights]).values():
            made.result()
        wait_for(lambda: self._in_force(rights[-1]), "the ACLs to reach the broker")

    def revoke(self, *rights):
        for gone in self.broker.admin.delete_acls([self._acl(AclBindingFilter, *right) for right in rights]).values():
            gone.result()
        wait_for(lambda: not self._in_force(rights[-1]), "the ACLs to leave the broker")

    def login(self, name):
        if name not in KAFKA_ROWS:
            return {}
        self.used.add(name)
        url = self.settings.redis_url.get_secret_value().replace("//:", f"//{self.user(name)}:")
        oauth = {"kafka_token_url": self.tokens.url, "kafka_token_scope": "kafka"}
        return {"kafka_username": self.user(name), "redis_url": url, **oauth}

    def settings_of(self, name, **others):
        return Settings(**self.settings.model_dump(exclude_unset=True) | self.login(name) | others)

    def run(self, *arguments, check=True, **env):
        """In this process, which has imported everything already."""
        environment, argv = self.environment(self.login(arguments[0]) | env), ["churnwatch", *map(str, arguments)]
        with (
            patch.dict(os.environ, environment, clear=True),
            patch("sys.argv", argv),
            redirect_stdout(StringIO()) as stdout,
            redirect_stderr(StringIO()) as stderr,
            pytest.raises(SystemExit) as ended,
        ):
            main()
        assert not check or ended.value.code == 0, stderr.getvalue()
        return CompletedProcess(argv, ended.value.code, stdout.getvalue(), stderr.getvalue())

    def start(self, *arguments, **env):
        return super().start(*arguments, **self.login(arguments[0]) | env)
