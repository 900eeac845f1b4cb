"""The engine's promises, over seeded logs in which pods with claims come and go and slices change."""

import os
from collections import Counter
from datetime import timedelta
from random import Random

import pytest

from streams.allocation import Diagnosis
from streams.model.policy import Policy
from tests.support.claim_workloads import claim_instants
from tests.support.moves import settings
from tests.support.properties import decisions_of, decisions_with_restarts, run

SEEDS = range(int(os.environ.get("SEEDS", "6")))
POLICY = Policy(hold_after=timedelta(seconds=60), descheduler=settings(cooldown=timedelta()))


@pytest.mark.parametrize("seed", SEEDS)
def test_no_device_is_in_two_claims_and_nothing_is_left(seed):
    instants = claim_instants(seed)
    specs = {
        each["object"]["metadata"]["name"]: each["object"]["spec"]
        for events in instants
        for each in events
        if "object" in each
    }
    devices, users = {}, {}
    for engine, instant in run(instants, POLICY):  # noqa: B007 - it is looked at after the loop
        for decision in instant.decisions:
            if decision.type == "reserve":
                refs = specs[decision.pod.removeprefix("default/")].get("resourceClaims", ())
                for name, allocation in (decision.claims or {}).items():
                    assert not users.get(name), f"{name} is allocated while it is in use"
                    devices[name] = [(each["pool"], each["device"]) for each in allocation["devices"]["results"]]
                for name in {*(decision.claims or ()), *(each["name"] for each in refs if "resourceClaimName" in each)}:
                    users.setdefault(name, set()).add(decision.uid)
                    assert all(pool in (decision.node, "rack") for pool, _ in devices[name])
                in_use = Counter(device for name, uids in users.items() if uids for device in devices[name])
                assert max(in_use.values(), default=1) == 1
            elif decision.type == "unreserve":
                for uids in users.values():
                    uids.discard(decision.uid)

    assert devices
    assert all(each.held and not each.is_claim for each in engine.state.ledger.residents.values())


@pytest.mark.parametrize("seed", SEEDS)
def test_no_pod_waits_that_would_fit(seed):
    waits = 0
    for engine, _ in run(claim_instants(seed), POLICY):
        for item in engine.state.queue.pods():
            waits += 1
            assert isinstance(engine.try_pod(item), Diagnosis), item.name

    assert waits


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 3])
def test_an_engine_restored_from_its_rows_decides_the_same(seed):
    instants, policy = claim_instants(seed)[:20], Policy(hold_after=POLICY.hold_after)

    assert decisions_with_restarts(instants, policy) == decisions_of(instants, policy)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_order_of_the_first_instants_events_does_not_matter(seed):
    first, second, *rest = claim_instants(seed)
    together = first + [each | {"time": first[0]["time"]} for each in second if each["type"] == "ADDED"]
    shuffled = Random(seed).sample(together, len(together))

    assert decisions_of([shuffled, *rest], POLICY) == decisions_of([together, *rest], POLICY)
