"""Logs with times, as `topostream record` writes them of a cluster that another scheduler runs."""

from datetime import UTC, datetime, timedelta

from tests.support.objects import changed, event, json_lines


def at(second):
    return datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=second)


def stamp(second):
    return f"{at(second):%Y-%m-%dT%H:%M:%SZ}"


def added(second, *items):
    return [event(changed(item, "metadata.creationTimestamp", stamp(second)), "ADDED", second) for item in items]


def modified(second, *items):
    return [event(item, "MODIFIED", second) for item in items]


def deleted(second, *items):
    return [event(item, "DELETED", second) for item in items]


def life(bound, arrives, starts=None, ends=None):
    """The events of a pod that was seen pending. `bound` is the pod as it ran."""
    bound = changed(bound, "metadata.creationTimestamp", stamp(arrives))
    pending = changed(changed(bound, "spec.nodeName", None), "metadata.annotations", {})
    pending["status"] = {"phase": "Pending"}
    events = added(arrives, pending) + ([] if starts is None else modified(starts, bound))
    return events + ([] if ends is None else deleted(ends, pending if starts is None else bound))


def until(second):
    return [event(None, "TICK", second)]


def log_of(*groups):
    return json_lines(*sorted((each for events in groups for each in events), key=lambda each: each["time"]))
