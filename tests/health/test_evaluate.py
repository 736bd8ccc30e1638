import pytest

from nodeagent.accelerators.offer import offer
from nodeagent.disks.status import Storage
from nodeagent.health.evaluate import Observations, evaluate
from nodeagent.health.history import dated
from nodeagent.model.accelerator import Accelerator, Inventory
from nodeagent.model.condition import Condition, worst
from nodeagent.model.disk import Disk
from nodeagent.settings.accelerators import AcceleratorSettings

LOST = Condition("lost", "it has fallen off the bus", "unhealthy", remedy="Reboot.")


def four_gpus(found):
    return Inventory(
        tuple(
            Accelerator(
                type="GPU", vendor="nvidia", pci_address=f"0000:0{n}:00.0", runtime_index=n
            ).with_conditions([found[n]] if n in found else [])
            for n in range(4)
        )
    )


def judged(observed, **wanted):
    settings = AcceleratorSettings(**wanted)
    return evaluate(observed, offer(observed.inventory, settings, {}), settings)


@pytest.mark.parametrize(
    ("lost", "wanted", "health", "reasons"),
    [
        ([], {"expect": 4}, "healthy", []),
        ([], {"expect": 5}, "unhealthy", ["too_few_accelerators"]),
        ([1], {}, "unhealthy", []),
        ([1], {"expect": 4}, "unhealthy", ["too_few_accelerators"]),
        ([1], {"expect": 3}, "unhealthy", []),
        ([1], {"select": ("0", "2")}, "degraded", []),
        ([1], {"select": ("0", "1")}, "unhealthy", []),
        (range(4), {}, "unhealthy", ["no_usable_accelerator"]),
        (range(4), {"expect": 0}, "unhealthy", []),
        ([], {"select": ("0", "7")}, "unhealthy", ["accelerator_not_found"]),
    ],
)
def test_health_and_readiness_follow_what_is_wanted(lost, wanted, health, reasons):
    result = judged(Observations(four_gpus(dict.fromkeys(lost, LOST))), **wanted)
    assert (worst(result.conditions), [each.code for each in result.reasons]) == (health, reasons)


def test_a_short_node_says_what_happened_and_where():
    result = judged(Observations(four_gpus({1: LOST})), expect=4)
    assert result.reasons == (
        Condition(
            "too_few_accelerators",
            "3 of 4 expected accelerators are advertised; 0000:01:00.0: it has fallen off the bus",
        ),
    )
    assert [each.subject for each in result.conditions] == ["0000:01:00.0", "accelerators"]
    assert all(each.remedy for each in result.conditions)


@pytest.mark.parametrize(
    ("code", "of_device", "of_node"),
    [
        ("not_checked", "unknown", "healthy"),
        ("reserved", "unavailable", "healthy"),
        ("nvml_timeout", "unknown", "degraded"),
        ("no_permission", "unavailable", "degraded"),
        ("row_remap_pending", "degraded", "degraded"),
    ],
)
def test_only_evidence_of_a_fault_makes_a_node_unhealthy(code, of_device, of_node):
    result = judged(Observations(four_gpus({0: Condition(code, "", of_device)})))
    assert (worst(result.conditions), result.reasons) == (of_node, ())


def test_what_could_not_be_observed_is_not_ready_and_yet_no_fault():
    result = judged(Observations(failures={"storage": "it is not responding"}))
    assert worst(result.conditions) == "degraded"
    assert [each.code for each in result.reasons] == ["not_observed"]


@pytest.mark.parametrize("wanted", [{"expect": 28}, {"select": ("GPU-1234",)}])
@pytest.mark.parametrize(
    "observed",
    [
        Observations(four_gpus({0: Condition("nvml_timeout", "", "unknown")})),
        Observations(failures={"accelerators": "it is not responding"}),
    ],
)
def test_accelerators_that_could_not_be_counted_are_not_taken_for_lost(observed, wanted):
    result = judged(observed, **wanted)
    assert result.reasons
    assert worst(result.conditions) == "degraded"


@pytest.mark.parametrize(
    ("code", "mounted", "health"),
    [
        ("disks_failed", 1, "degraded"),
        ("disks_failed", 0, "unhealthy"),
        ("disks_unknown", 0, "degraded"),
    ],
)
def test_trouble_with_mount_ssds_is_no_fault_of_disks_that_work(code, mounted, health):
    disks = (Disk(0, "filesystem", "/mnt/disks/ssd0", "ready", 2**30),) * mounted
    result = judged(Observations(storage=Storage(disks, reasons=(Condition(code, ""),))))
    assert (worst(result.conditions), [each.code for each in result.reasons]) == (health, [code])


def test_the_worst_comes_first():
    storage = Storage(reasons=(Condition("disk_missing", "ssd0 is missing", subject="ssd0"),))
    inventory = four_gpus({0: Condition("slow", "it is slow", "degraded")})
    conditions = judged(Observations(inventory, storage)).conditions
    assert [str(each) for each in conditions] == ["ssd0 is missing", "0000:00:00.0: it is slow"]


def test_a_condition_keeps_its_start_for_as_long_as_it_lasts():
    earlier = [Condition("full", "95%", subject="ssd0", since=10)]
    now = [
        Condition("full", "96%", subject="ssd0"),
        Condition("full", "96%", subject="ssd1"),
        Condition("xid", "Xid 48", subject="gpu", since=15),
    ]
    assert [each.since for each in dated(now, earlier, 20)] == [10, 20, 15]


def test_the_checks_bear_on_health_and_never_on_readiness():
    down = Condition("port_down", "it is down", "unhealthy", "mlx5_0:1")
    result = judged(Observations(checked=(down,), failures={"checks": "it is not responding"}))
    assert [each.code for each in result.conditions] == ["port_down", "not_observed"]
    assert result.reasons == ()


def test_a_flood_of_mild_conditions_is_bounded_and_the_worst_is_kept():
    mild = [Condition(f"xid_{n}", "x" * 2000, "degraded", "0000:04:00.0") for n in range(1000)]
    fatal = Condition("lost", "it has fallen off the bus", "unhealthy", "0000:05:00.0")
    wanted = AcceleratorSettings()
    fitness = evaluate(Observations(checked=(*mild, fatal)), offer(Inventory(), wanted, {}), wanted)
    assert (fitness.conditions[0], len(fitness.conditions)) == (fatal, 64)
