"""The command that checks a cluster before or after an install."""

import re
from typing import Annotated

import typer

from connectors.trouble import Misconfigured
from topostream.commands.asking import FOUND_SOMETHING
from topostream.commands.live import Kubeconfig, check_lease_namespace
from topostream.commands.options import AsJson, PolicyFile, clear_errors, present
from topostream.commands.stores import Data, Kafka, Pipeline, Prefix
from topostream.policy_file import load_policy
from topostream.text import terminal

_ACCOUNT = re.compile(r"self|[a-z0-9][a-z0-9-]{0,62}/[a-z0-9][a-z0-9.-]{0,252}")


def doctor(
    kubeconfig: Kubeconfig = None,
    kafka: Kafka = None,
    data: Data = None,
    prefix: Prefix = "topostream",
    policy: PolicyFile = None,
    lease_namespace: Annotated[
        str | None, typer.Option(metavar="NAME", help="Default: topostream; in the scheduler's pod, its own.")
    ] = None,
    rights_of: Annotated[
        str | None,
        typer.Option(
            metavar="NAMESPACE/NAME",
            help="A service account, or `self`. Default: the one named as the prefix, beside the Leases; else self.",
        ),
    ] = None,
    timeout: Annotated[int, typer.Option(min=1, max=86400, metavar="SECONDS", help="For reading each server.")] = 60,
    as_json: AsJson = False,
) -> None:
    """Say what a cluster has and lacks for topostream, and change nothing. Give it the options of `run`. Exits 1 if it
    finds a fault.

    For example:  topostream doctor --kubeconfig ~/.kube/config
    """
    with clear_errors():
        if lease_namespace is not None:
            check_lease_namespace(lease_namespace)
        if rights_of is not None and not _ACCOUNT.fullmatch(rights_of):
            raise Misconfigured("--rights-of must be a service account as NAMESPACE/NAME, or `self`")
        chosen, store = load_policy(policy) if policy else None, Pipeline(kafka, data, prefix).store()

        from topostream.doctor.facts import Intended
        from topostream.doctor.visit import examine
        from topostream.service import serve
        from topostream.text.doctor import doctor_sections

        result = serve(examine(kubeconfig, store, Intended(prefix, lease_namespace, chosen, rights_of), timeout))
    if result is None:
        raise KeyboardInterrupt
    present(result, doctor_sections(result), as_json, rows=0)
    if result.errors:
        terminal.fail("; ".join(result.errors))
    raise typer.Exit(FOUND_SOMETHING if result.faults else 0)
