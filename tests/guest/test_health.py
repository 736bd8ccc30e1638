"""The health checks under the units as shipped, on a real kernel. One boot serves every test."""

import json

import pytest

from lab.guest import Guest
from lab.guest_image import ENVIRONMENT
from lab.network import eventually

pytestmark = [pytest.mark.guest, pytest.mark.timeout(900)]

PYTHON = f"{ENVIRONMENT}/bin/python"
DAEMON = "nodeagent.service"
# As nvidia-modprobe does for it. The kernel picks the last two major numbers.
NVIDIA_SMI = """#!/bin/sh -e
mknod -m 666 /dev/nvidiactl c 195 255
mknod -m 666 /dev/nvidia0 c 195 0
mknod -m 666 /dev/nvidia-uvm c 509 0
mkdir /dev/nvidia-caps
mknod -m 444 /dev/nvidia-caps/nvidia-cap2 c 510 2
"""
OPEN_EACH = """
import errno, os, sys
for path in sys.argv[1:]:
    try:
        os.open(path, os.O_RDWR)
        print("opens")
    except OSError as error:
        print(errno.errorcode[error.errno])
"""
FLOOD = """
import json, os, time
from nodeagent.hardware.kernel_log import KernelLog

writer = os.open("/dev/kmsg", os.O_WRONLY)
os.write(writer, b"<7>probe: before\\n")
log = KernelLog("probe: ")
(before,) = log.backlog()
age = time.time() - before.time
for _ in range(3000):
    os.write(writer, b"<7>" + b"noise " * 150 + b"\\n")
os.write(writer, b"<7>probe: after\\n")
after = log.backlog()
print(json.dumps([0 <= age < 60, log.overruns > 0, [record.message for record in after]]))
"""


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    with Guest(tmp_path_factory.mktemp("health") / "guest") as guest:
        program = guest.before_first_boot("/usr/local/bin/nvidia-smi")
        program.write_text(NVIDIA_SMI)
        program.chmod(0o755)
        guest.add_google_ssds(1, "nvme")
        guest.configure("[disks]\nfs_type = 'xfs'")
        guest.boot()
        guest.wait_until(f"systemctl is-active {DAEMON}")
        yield guest


def test_nvidias_device_files_are_made_before_the_daemon_starts(guest):
    made = guest.shell("find /dev -type c -name 'nvidia*' -printf '%f\\n'").split()
    assert sorted(made) == ["nvidia-cap2", "nvidia-uvm", "nvidia0", "nvidiactl"], guest.journal()


def test_the_daemons_cgroup_admits_gpus_and_no_disk(guest):
    """KFD asks the cgroup the same question as open(2) does, for read and write on major 226."""
    guest.shell("mkdir -p /dev/dri; mknod /dev/dri/renderD128 c 226 128")
    joined = f'echo $$ >/sys/fs/cgroup/system.slice/{DAEMON}/cgroup.procs; exec "$@"'
    files = "/dev/dri/renderD128", "/dev/nvidia0", "/dev/nvme0", "/dev/nvme0n1"
    said = guest.run("sh", "-ec", joined, "sh", PYTHON, "-c", OPEN_EACH, *files).stdout
    # ENXIO: it got as far as the driver, which the guest lacks.
    assert said.split() == ["ENXIO", "ENXIO", "EPERM", "EPERM"]


def advertised(guest, code):
    """The condition with this code, once the daemon has put it in the registry."""
    guest.wait_until(f"journalctl -u {DAEMON} | grep -q code={code}")

    def registered():
        conditions = guest.json("nodes")["nodes"][0]["conditions"]
        return [each for each in conditions if each["code"] == code]

    return eventually(registered, timeout=300)[0]


def test_the_timers_unit_finds_a_smart_warning_and_the_daemon_advertises_it(guest):
    guest.wait_until("journalctl -u nodeagent-check.service | grep -q Finished")
    assert guest.unit("nodeagent-check.timer")["ActiveState"] == "active"
    assert "SMART" not in guest.journal()

    guest.set_smart_warning(guest.disks[0], 0x04)
    guest.write("/etc/nodeagent/checks.d/fans", "#!/bin/sh\necho fan 3 is slow; exit 1")
    guest.shell("chmod +x /etc/nodeagent/checks.d/fans; systemctl start nodeagent-check.service")
    found = advertised(guest, "smart_reliability")
    assert (found["subject"], found["health"]) == ("ssd0", "unhealthy")
    assert advertised(guest, "check_failed")["message"] == "fan 3 is slow"


def test_the_kernels_own_report_of_an_xfs_shutdown_is_understood(guest):
    guest.run("xfs_io", "-x", "-c", "shutdown", "/mnt/disks/ssd0")
    assert advertised(guest, "filesystem_shut_down")["subject"] == "ssd0"


def test_the_kernel_log_is_read_on_after_a_flood_has_overwritten_it(guest):
    guest.shell("echo on >/proc/sys/kernel/printk_devkmsg")
    assert json.loads(guest.run(PYTHON, "-c", FLOOD).stdout) == [True, True, ["probe: after"]]
    assert guest.unit(DAEMON)["NRestarts"] == "0"
