"""`--submit`, which `replay` and `explain` share."""

from typing import TYPE_CHECKING, Annotated

import typer

from connectors.trouble import Misconfigured
from topostream.commands.options import moment, reading
from topostream.commands.sources import Input
from topostream.inputs import Inputs

if TYPE_CHECKING:
    from topostream.submitting import WhatIfQuestion

Submit = Annotated[
    list[str] | None,
    typer.Option(
        "--submit",
        metavar="FILE",
        help="Answer as if this Job, Deployment, StatefulSet, JobSet or Pod were applied; may be repeated.",
    ),
]
SubmitTo = Annotated[
    str | None, typer.Option("--namespace", "-n", metavar="NAME", help="With --submit: for objects that name none.")
]


def refuse_given(why: str, **options: object) -> None:
    if given := [name for name, value in options.items() if value]:
        raise Misconfigured(f"--{given[0]} {why}")


def question_from(
    source: Input,
    manifests: list[str],
    namespace: str | None,
    at: str | None,
    policy: str | None,
    recorded: bool,
    strict: bool,
) -> "WhatIfQuestion":
    from topostream.submitting import question_of_logs, question_of_state, read_submission

    others = [*(source.logs or ()), *filter(None, [policy])]
    time, submission = moment(at), read_submission(manifests, namespace or "default", beside=others)
    if not (time or policy or recorded) and (store := source.store()):
        from topostream.pipeline import present_state

        return question_of_state(submission, *present_state(store))
    with source.paths(for_new_pods=True) as paths, reading(paths) as callbacks:
        return question_of_logs(submission, Inputs(paths, policy, (), strict, **callbacks), time, recorded)
