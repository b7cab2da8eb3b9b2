"""The templates that the report and the console share. Everything is escaped, so users' text stays text."""

from jinja2 import BaseLoader, ChoiceLoader, Environment, PackageLoader, StrictUndefined


def templates(*others: BaseLoader) -> Environment:
    loader = ChoiceLoader([*others, PackageLoader("churnwatch.report")])
    return Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
