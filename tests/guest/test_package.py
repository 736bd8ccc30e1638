"""The life of the .deb on one machine. Boots are slow, so each test goes on from the last."""

import shutil

import pytest

from lab import guest_image, packages
from lab.guest import Guest
from lab.machines import Machine
from nodeagent.version import __version__

pytestmark = [pytest.mark.guest, pytest.mark.timeout(1200)]

DAEMON, DISKS, WORKLOAD = "nodeagent.service", "nodeagent-ssds.service", "train.service"
NEW = "/root/new.deb"
INSTALL = f"dpkg --force-unsafe-io --install {NEW}"
POLICY = "/usr/sbin/policy-rc.d"
EXAMPLES = "/usr/share/doc/nodeagent/examples"
NFD_FILE = "/etc/kubernetes/node-feature-discovery/features.d/nodeagent"
TRAINING = """#!/bin/sh
echo "rank $RANK of $WORLD_SIZE" >>runs
exec sleep infinity
"""
# Stands in for the daemon, in its unit, and says what it was let do.
PROBE = """#!/usr/bin/python3
import errno, os

for path, flags in [
    ("/dev/nvidiactl", os.O_RDWR), ("/dev/sda", os.O_RDONLY),
    ("/etc/passwd", os.O_WRONLY), ("/mnt/disks/ssd0/kept", os.O_WRONLY),
]:
    try:
        os.open(path, flags)
        print(path, "opens")
    except OSError as error:
        print(path, errno.errorcode[error.errno])
"""


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    with Guest(tmp_path_factory.mktemp("package") / "guest", installed=False) as guest:
        shutil.copy(packages.package("deb"), guest.before_first_boot(NEW))
        guest_image.install(packages.released_deb(), guest.before_first_boot("/"))
        Machine(guest.before_first_boot("/opt/machine")).add_nvidia_gpus(2)
        guest.add_google_ssds(2)
        guest.boot()
        yield guest


def reloads(guest):
    return guest.run("journalctl", "--boot", "_PID=1").stdout.count("Reloading.")


def invocations(guest):
    return {name: guest.unit(name).get("InvocationID") for name in (DAEMON, DISKS, WORKLOAD)}


def add_late_ssd(guest, index):
    """Plug in an NVMe disk, and wait until all that it set off is over."""
    guest.add_disk(f"local-nvme-ssd-{index}", "nvme")
    guest.wait_until(f"test -e /dev/disk/by-id/google-local-nvme-ssd-{index}")
    guest.wait_until(f"systemctl is-active /dev/nvme{index}n1")
    guest.wait_until("systemctl list-jobs | grep 'No jobs'")


def mounted(guest):
    return sorted(guest.shell("grep -o '/mnt/disks/ssd[0-9]*' /proc/mounts || true").split())


def advertised(guest):
    (node,) = guest.json("nodes")["nodes"]
    return node["task"], node["state"], node["ready"]


def effects(guest, script):
    """The units that an upgrade restarts, and how often it reloads systemd."""
    before, reloaded, mounts = invocations(guest), reloads(guest), mounted(guest)
    said = guest.run("sh", "-ec", script).stderr

    reloaded = reloads(guest) - reloaded
    assert said.count("containers may lose their GPUs") == reloaded
    assert guest.unit(DAEMON)["NeedDaemonReload"] == "no"
    assert mounted(guest) == mounts
    assert advertised(guest) == (0, "up", True), guest.nodeagent("status", status=None).stdout
    return [name for name, now in invocations(guest).items() if now != before[name]], reloaded


def test_the_start_up_script_turns_the_released_package_on(guest):
    add_late_ssd(guest, 0)
    guest.run("sh", f"{EXAMPLES}/startup-script.sh")

    assert mounted(guest) == ["/mnt/disks/ssd0", "/mnt/disks/ssd1", "/mnt/disks/ssd2"]
    assert advertised(guest) == (0, "up", True)
    assert reloads(guest) == 0
    guest.write("/mnt/disks/ssd0/kept", "data")


def test_the_upgrade_from_the_release_restarts_only_the_daemon(guest):
    guest.shell("mknod /dev/nvidiactl c 195 255; echo '# Mine' >>/etc/nodeagent/nodeagent.toml")
    assert effects(guest, INSTALL) == ([DAEMON], 1)

    running = guest.shell(f"readlink /proc/{guest.unit(DAEMON)['MainPID']}/exe")
    assert running == "/usr/lib/nodeagent/bin/python\n"
    assert guest.shell("find /usr/lib/nodeagent -name 'nodeagent-*' -printf %f") == (
        f"nodeagent-{__version__}.dist-info"
    )
    assert guest.shell("tail -1 /etc/nodeagent/nodeagent.toml") == "# Mine\n"


def test_after_a_reboot_a_workload_starts_on_the_ssds_of_an_advertised_node(guest):
    guest.configure('publish.targets = ["nfd", "slurm"]')
    guest.write("/opt/train/run", TRAINING)
    guest.write(
        "/etc/systemd/system/containerd.service",
        "[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=mountpoint /mnt/disks/ssd0\n",
    )
    guest.shell(f"""
        chmod +x /opt/train/run
        useradd trainer
        mkdir /etc/kubernetes
        cp {EXAMPLES}/{WORKLOAD} /etc/systemd/system/
        systemctl --no-reload add-wants multi-user.target {WORKLOAD} containerd.service
    """)
    guest.reboot()

    assert guest.shell("systemctl is-system-running") == "running\n"
    guest.wait_until("grep 'rank 0 of 1' /mnt/disks/ssd0/runs")
    times = [int(guest.unit(name)["ActiveEnterTimestampMonotonic"]) for name in invocations(guest)]
    assert times[1] < times[0] < times[2]
    assert guest.shell("cat /mnt/disks/ssd0/kept") == "data"
    assert advertised(guest) == (0, "up", True)
    guest.wait_until(f"grep ssd.count=3 {NFD_FILE} && test -e /var/lib/nodeagent/gres.conf")
    assert "nodeagent-late-ssd" not in guest.journal()
    assert guest.shell("find /var/lib/nodeagent /run/nodeagent ! -type l -perm /022") == ""


def test_a_late_ssd_is_mounted_and_advertised_and_nothing_restarts(guest):
    before = invocations(guest)
    add_late_ssd(guest, 1)

    assert "/mnt/disks/ssd3" in mounted(guest)
    guest.wait_until(f"grep ssd.count=4 {NFD_FILE}", timeout=45)
    assert invocations(guest) == before


def test_the_daemon_sees_an_ssd_turn_read_only_and_back(guest):
    guest.run("mount", "-o", "remount,ro", "/mnt/disks/ssd1")
    guest.wait_until(f"grep ready=false {NFD_FILE}")
    guest.run("mount", "-o", "remount,rw", "/mnt/disks/ssd1")
    guest.wait_until(f"grep ready=true {NFD_FILE}")


def test_the_sandbox_lets_through_gpus_but_no_data(guest):
    guest.write("/opt/probe", PROBE)
    guest.shell(f"""
        chmod +x /opt/probe
        mknod /dev/nvidiactl c 195 255
        sed -e 's|^ExecStart=.*|ExecStart=/opt/probe\\nStandardOutput=file:/run/probed|' \\
            -e 's|^Type=.*|Type=oneshot|' /usr/lib/systemd/system/{DAEMON} \\
            >/run/systemd/system/probe.service
        systemctl start probe.service
    """)
    assert dict(map(str.split, guest.shell("cat /run/probed").splitlines())) == {
        "/dev/nvidiactl": "ENXIO",  # It got as far as the driver, which the guest lacks.
        "/dev/sda": "EPERM",
        "/etc/passwd": "EROFS",
        "/mnt/disks/ssd0/kept": "EROFS",
    }


def test_the_watchdog_restarts_a_hung_daemon(guest):
    guest.run("systemctl", "kill", "--signal=STOP", DAEMON)
    restarted = f"systemctl show -PNRestarts {DAEMON} | grep -v ^0"
    guest.wait_until(f"{restarted} && systemctl is-active {DAEMON}")

    assert "Watchdog timeout" in guest.journal()
    assert advertised(guest) == (0, "up", True)


def test_with_the_same_units_an_upgrade_does_not_reload_and_policy_can_forbid_its_restart(guest):
    scripts = "cd /var/lib/dpkg/info; ./nodeagent.preinst upgrade; ./nodeagent.postinst configure"
    assert effects(guest, scripts) == ([DAEMON], 0)

    guest.shell(f"echo 'exit 101' | install /dev/stdin {POLICY}")
    assert effects(guest, f"{scripts}; rm {POLICY}") == ([], 0)


def test_in_its_sandbox_the_daemon_reads_nvml_and_the_kernel_log(guest):
    guest.shell(f"""
        mount -t tmpfs tmpfs /sys/bus/pci/devices
        ln -s /opt/machine/sys/bus/pci/devices/* /sys/bus/pci/devices/
        echo /opt/machine/lib >/etc/ld.so.conf.d/nvml.conf
        ldconfig
        systemctl restart {DAEMON}
    """)
    guest.wait_until(f"grep gpu.count=2 {NFD_FILE} && grep gpu.memory-mib=81559 {NFD_FILE}")
    guest.shell("echo 'NVRM: Xid (PCI:0000:11:00): 79, GPU has fallen off the bus.' >/dev/kmsg")
    guest.wait_until(f"grep gpu.count=1 {NFD_FILE}", timeout=45)

    guest.run("systemctl", "restart", DAEMON)
    assert guest.nodeagent("devices").stdout.count("GPU") == 1


def test_bad_settings_stop_the_daemon_for_good(guest):
    guest.write("/etc/nodeagent/conf.d/bad.toml", "node.jbo = 1")
    guest.run("systemctl", "restart", DAEMON, status=1)

    unit = guest.unit(DAEMON)
    assert (unit["SubState"], unit["ExecMainStatus"]) == ("failed", "78")
    guest.shell(f"rm /etc/nodeagent/conf.d/bad.toml; systemctl start {DAEMON}")


def test_a_late_ssd_is_left_alone_once_the_disk_unit_is_disabled(guest):
    guest.run("systemctl", "--no-reload", "disable", DISKS)
    add_late_ssd(guest, 2)

    assert guest.disks[-1].image.stat().st_blocks == 0


def test_a_purge_leaves_the_data_the_state_and_the_workload(guest):
    before, mounts = invocations(guest), mounted(guest)
    guest.run("dpkg", "--purge", "nodeagent")

    assert guest.unit(DAEMON)["ActiveState"] == "inactive"
    assert guest.shell("find /usr /etc/systemd -name '*nodeagent*'") == ""
    assert mounted(guest) == mounts
    assert guest.shell("cat /mnt/disks/ssd0/kept") == "data"
    guest.run("test", "-s", "/var/lib/nodeagent/registry.db")
    workload = guest.unit(WORKLOAD)
    assert (workload["ActiveState"], workload["InvocationID"]) == ("active", before[WORKLOAD])


def test_a_new_installation_formats_nothing_and_enables_nothing(guest):
    before = reloads(guest)
    guest.shell(INSTALL)

    assert guest.run("systemctl", "is-enabled", DAEMON, DISKS, status=1).stdout == "disabled\n" * 2
    assert guest.unit(DAEMON)["ActiveState"] == "inactive"
    assert guest.disks[-1].image.stat().st_blocks == 0
    assert reloads(guest) == before
