"""The answer to each question that a page may ask, in JSON."""

from collections.abc import Callable
from typing import Any

import msgspec

from rackfit.service.dashboard import details, faults, plans, sharing
from rackfit.service.dashboard.mirror import Mirror
from rackfit.service.dashboard.orders import Question, Subject
from rackfit.service.dashboard.search import search

_ANSWERS: dict[Subject, Callable[[Mirror, Question], Any]] = {
    "search": lambda mirror, asked: search(mirror.state, asked.name, asked.tenant, asked.status, asked.first),
    "job": lambda mirror, asked: details.about_job(mirror, asked.name, asked.first),
    "node": lambda mirror, asked: details.about_node(mirror, asked.name, asked.first),
    "reservation": lambda mirror, asked: sharing.about_reservation(mirror.state, asked.name),
    "unhealthy": lambda mirror, asked: faults.unhealthy_nodes(mirror, asked.first),
    "repairs": lambda mirror, asked: faults.repairs(mirror, asked.first),
    "steps": lambda mirror, asked: plans.steps(mirror, asked.first),
    "queue": lambda mirror, asked: sharing.queue(mirror, asked.first),
    "tenants": lambda mirror, asked: sharing.tenants(mirror, asked.first),
    "reservations": lambda mirror, asked: sharing.reservations(mirror, asked.first),
    "spares": lambda mirror, _: mirror.spares_why(),
}


def answer(mirror: Mirror, question: Question) -> bytes:
    return msgspec.json.encode(_ANSWERS[question.about](mirror, question))
