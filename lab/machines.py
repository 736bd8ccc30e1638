"""Made-up machines: a /sys and a /proc in a folder, with an NVML double for NVIDIA GPUs.

machine = Machine(tmp_path / "machine")
gpus = machine.add_nvidia_gpus(4)
machine.install(sandbox)    # and again after a reboot
gpus[2].fall_off_the_bus()  # at any time, also under a running daemon
"""

import os
import shutil
import uuid
from functools import cached_property
from pathlib import Path
from unittest import mock

from lab import nvml
from nodeagent.accelerators.offer import offer
from nodeagent.accelerators.scan import scan_accelerators
from nodeagent.accelerators.watch import forget, scan_and_remember
from nodeagent.hardware.source import LiveSource
from nodeagent.settings import Settings
from nodeagent.settings.accelerators import AcceleratorSettings
from nodeagent.settings.health import HealthSettings

MIB = 2**20
CPUS_PER_NODE = 8
KFD_NODES = "sys/class/kfd/kfd/topology/nodes"

# What a sandbox still needs of the real /sys, for its loop disks and network, stays in place.
INSTALL = """
root=$1
for kept in block dev/block class/block class/net devices/virtual devices/system fs kernel; do
    mkdir -p "$root/sys/$kept"
    mount --rbind "/sys/$kept" "$root/sys/$kept"
done
mount --rbind "$root/sys" /sys
[[ ! -d /proc/driver ]] || mount --bind "$root/proc/driver" /proc/driver
echo "$root/lib" >/etc/ld.so.conf.d/00-nvml-double.conf
ldconfig -X -i
"""


class Machine:
    def __init__(self, root, minimal_nvml=False):
        self.root = Path(root).resolve()
        self._minimal_nvml = minimal_nvml
        self._kmsg = None
        self._kernel_records = 0
        self._kfd_nodes = 0
        for folder in ("sys/bus/pci/devices", "sys/class", "proc/driver", "lib"):
            (self.root / folder).mkdir(parents=True, exist_ok=True)

    @cached_property
    def nvml(self):
        """The driver's own answers. The library exists once this has been used."""
        return nvml.Nvml(self.root / "lib", self._minimal_nvml)

    def write(self, folder, **files):
        folder = self.root / folder
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (folder / name).write_text(f"{text}\n")
        return folder

    def link(self, link, target):
        link = self.root / link
        link.parent.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(os.path.relpath(self.write(target), link.parent.resolve()))

    def function(self, address):
        return self.root / "sys/bus/pci/devices" / address

    def add_function(
        self, address, pci_id, pci_class, driver=None, numa_node=0, bridges=(), **files
    ):
        """Plug in a PCI function below some bridges, and return its folder."""
        vendor, device = pci_id.split(":")
        host_bridge = "pci" + (*bridges, address)[0].rpartition(":")[0]
        first_cpu = max(numa_node, 0) * CPUS_PER_NODE
        folder = self.write(
            Path("sys/devices", host_bridge, *bridges, address),
            vendor=f"0x{vendor}",
            device=f"0x{device}",
            numa_node=numa_node,
            local_cpulist=f"{first_cpu}-{first_cpu + CPUS_PER_NODE - 1}",
            modalias=f"pci:v0000{vendor.upper()}d0000{device.upper()}sv00000000sd00000000"
            f"bc{pci_class[:2]}sc{pci_class[2:]}i00",
            uevent=f"PCI_SLOT_NAME={address}",
            **{"class": f"0x{pci_class}00"} | files,
        )
        self.link(folder / "subsystem", "sys/bus/pci")
        self.link(self.function(address), folder)
        self.bind(address, driver)
        return folder

    def bind(self, address, driver):
        (self.function(address) / "driver").unlink(missing_ok=True)
        if driver:
            self.link(self.function(address) / "driver", f"sys/bus/pci/drivers/{driver}")

    def remove_function(self, address):
        shutil.rmtree(self.function(address).resolve())
        self.function(address).unlink()

    def add_nvidia_gpu(self, address, **options):
        """NVML numbers GPUs in the order in which they are added."""
        return NvidiaGpu(self, address, **options)

    def add_nvidia_gpus(self, count, **options):
        """At 0000:10:00.0, 0000:11:00.0 and so on, the first half on NUMA node 0."""
        return [
            self.add_nvidia_gpu(
                f"0000:{0x10 + index:02x}:00.0", numa_node=2 * index // count, **options
            )
            for index in range(count)
        ]

    def add_amd_gpu(
        self, address, partitions=1, unique_id=None, xgmi_to=(), memory=2**30, target=90402, **place
    ):
        """KFD numbers its nodes from 1 in the order added; `xgmi_to` takes those numbers."""
        self.add_function(address, "1002:74a1", "1200", "amdgpu", **place)
        domain, bus, slot = (int(part, 16) for part in address[:-2].split(":"))
        self.write(f"{KFD_NODES}/0", properties="cpu_cores_count 8\nsimd_count 0")
        for partition in range(partitions):
            self._kfd_nodes += 1
            node = f"{KFD_NODES}/{self._kfd_nodes}"
            properties = {
                "simd_count": 152,
                "gfx_target_version": target,
                "device_id": 0x74A1,
                "location_id": bus << 8 | slot << 3 | partition,
                "domain": domain,
                "drm_render_minor": 127 + self._kfd_nodes,
                "unique_id": bus << 56 if unique_id is None else unique_id,
            }
            self.write(node, properties="\n".join(f"{k} {v}" for k, v in properties.items()))
            self.write(f"{node}/mem_banks/0", properties=f"heap_type 1\nsize_in_bytes {memory}")
            for link, peer in enumerate(xgmi_to):
                self.write(f"{node}/io_links/{link}", properties=f"type 11\nnode_to {peer}")

    def add_tpus(self, count, device="0063", functions=1, driver="vfio-pci", **files):
        for number in range(count * functions):
            address = f"0000:00:{4 + number // functions:02x}.{number % functions}"
            folder = self.add_function(address, f"1ae0:{device}", "ff00", driver, **files)
            self.link(folder / "iommu_group", f"sys/kernel/iommu_groups/{number}")
            self.write(folder / f"accel/accel{number}")

    def add_rdma_port(self, name, address, state="4: ACTIVE", efa=False, **options):
        ids = ("1d0f:efa0", "0200", "efa") if efa else ("15b3:101c", "0207", "mlx5_core")
        function = self.add_function(address, *ids, **options)
        folder = self.write(function / "infiniband" / name, node_desc="secret-host HCA-1")
        self.link(folder / "device", function)
        self.link(f"sys/class/infiniband/{name}", folder)
        self.write(
            folder / "ports/1",
            state=state,
            phys_state="5: LinkUp" if "ACTIVE" in state else "2: Polling",
            rate="200 Gb/sec (4X HDR)",
            link_layer="Unknown" if efa else "InfiniBand",
        )

    def source(self):
        return LiveSource(str(self.root))

    def scan(self, source=None, **settings):
        """Scan it from this process, with no sandbox."""
        with mock.patch.dict(os.environ, self.environment):
            return scan_accelerators(settings_with(**settings), source or self.source())

    def check(self, **settings):
        """The verdicts of a scan that reads the kernel log's backlog, and remembers."""
        with mock.patch.dict(os.environ, self.environment):
            return verdicts(scan_and_remember(settings_with(**settings), str(self.root)))

    def clear_faults(self, *addresses, **options):
        with mock.patch.dict(os.environ, self.environment):
            return forget(Settings(), addresses, root=str(self.root), **options)

    def reboot(self):
        shutil.rmtree(self.root / "run", ignore_errors=True)

    def offer(self, environ=None, **settings):
        return offer(self.scan(**settings), AcceleratorSettings(**settings), environ or {})

    @property
    def environment(self):
        return {"LD_LIBRARY_PATH": str(self.root / "lib")}

    def install(self, sandbox):
        """Make this the sandbox's hardware, with a /dev/kmsg that `log` writes to."""
        sandbox.run("bash", "-euc", INSTALL, "install", self.root)
        self.make_kernel_log(sandbox.path("/dev/kmsg"))

    def make_kernel_log(self, path=None):
        path = path or self.write("dev") / "kmsg"
        os.mkfifo(path)
        self._kmsg = Path(path).open("r+b", buffering=0)  # noqa: SIM115

    def close_kernel_log(self):
        self._kmsg.close()

    def log(self, message, sequence=None):
        self._kernel_records += 1
        escaped = message.replace("\n", r"\x0a")
        self._kmsg.write(f"4,{sequence or self._kernel_records},1000,-;{escaped}\n".encode())


class NvidiaGpu:
    """`in_nvml=False` leaves it to procfs. Other keywords go to `Machine.add_function`."""

    def __init__(
        self,
        machine,
        address,
        name="NVIDIA H100 80GB HBM3",
        memory=81559 * MIB,
        minor=None,
        gpu_uuid=None,
        in_nvml=True,
        pci_id="10de:2330",
        **placement,
    ):
        self.machine = machine
        self.address = address
        self.uuid = gpu_uuid or f"GPU-{uuid.uuid5(uuid.NAMESPACE_OID, address)}"
        self._links = 0
        machine.add_function(address, pci_id, "0302", "nvidia", **placement)
        procfs = machine.write(f"proc/driver/nvidia/gpus/{address}")
        self.minor = len(list(procfs.parent.iterdir())) - 1 if minor is None else minor
        self.information = procfs / "information"
        self.information.write_text(
            f"Model: \t\t {name}\nIRQ:   \t\t 16\nGPU UUID: \t {self.uuid}\n"
            f"Bus Location: \t {address}\nDevice Minor: \t {self.minor}\nGPU Excluded:\t No\n"
        )
        if in_nvml:
            self.handle = machine.nvml.add_gpu()
            self.answer(address=_as_nvml(address), uuid=self.uuid, name=name, memory=memory)
            self.answer(minor=self.minor, capability="9.0")

    def answer(self, **answers):
        self.machine.nvml.device(self.handle).set(**answers)

    def add_links(self, count, kind, address="ffffffff:ff:ff.0"):
        for link in range(self._links, self._links + count):
            self.answer(**{f"link{link}": f"{_as_nvml(address)} {kind}"})
        self._links += count

    def cut_links(self, count):
        self._links -= count
        self.answer(**{f"link{self._links + link}": None for link in range(count)})

    def add_mig_instance(self, index, gpu_instance, compute_instance=0, **answers):
        """Turn MIG on, and return the new instance's UUID."""
        self.answer(mig_mode=1)
        answers = {
            "handle": "ok",
            "uuid": f"MIG-{uuid.uuid5(uuid.NAMESPACE_OID, f'{self.address}/{index}')}",
            "memory": 9984 * MIB,
            "gpu_instance": gpu_instance,
            "compute_instance": compute_instance,
        } | answers
        self.machine.nvml.device(1000 * self.handle + index).set(**answers)
        return answers["uuid"]

    def fall_off_the_bus(self):
        """Make NVML report it lost, as the daemon's listener notices within a second."""
        self.answer(all=nvml.LOST)

    def recover(self):
        self.answer(all=None)

    def log_xid(self, xid, details="details", **options):
        """Report an Xid through the kernel log. NVML goes on calling the GPU healthy."""
        message = f"NVRM: Xid (PCI:{self.address[:-2]}): {xid}, pid=7, name=python, {details}"
        self.machine.log(message, **options)

    def send_event(self, data, kind=nvml.XID_EVENT):
        """Report an Xid through NVML. The last event must have been delivered."""
        self.machine.nvml.set(event=f"{self.handle} {kind} {data}")


def settings_with(off=(), report_only=(), **accelerators):
    health = HealthSettings(off=off, report_only=report_only)
    return Settings(accelerators=AcceleratorSettings(**accelerators), health=health)


def verdicts(inventory):
    """Each accelerator's health, followed by the codes of its reasons."""
    return [
        " ".join([each.health, *(reason.code for reason in each.reasons)])
        for each in inventory.accelerators
    ]


def _as_nvml(address):
    return address.upper().zfill(16)
