"""What a machine remembers over a reboot, and when it must not."""

import pytest

CHIP = "0000:00:05.0"


def look(node):
    node.inventory = node.scan()
    return node.look()


@pytest.mark.parametrize(
    ("folder", "file", "found"),
    [
        ("etc", "hostname", [f"unhealthy accelerator_missing {CHIP}"]),
        ("etc", "machine-id", []),
        ("sys/class/dmi/id", "product_name", []),
    ],
)
def test_a_clone_or_a_resized_instance_inherits_no_loss(node, folder, file, found):
    node.add_tpus(2)
    node.write(folder, **{file: "1" * 32})
    node.reboot()
    assert look(node) == []
    node.remove_function(CHIP)
    node.write(folder, **{file: "2" * 32})
    node.reboot()
    assert look(node) == found


def test_an_ethernet_port_beside_infiniband_only_degrades(node):
    node.add_ports(1)
    node.add_rdma_port("mlx5_9", "0000:29:00.0")
    management = node.write("sys/class/infiniband/mlx5_9/ports/1", link_layer="Ethernet")
    node.write(node.function("0000:29:00.0"), device="0x1016")
    node.look()
    node.write(management, state="1: DOWN")
    assert node.look() == ["degraded port_down mlx5_9:1"]


def test_damage_to_our_ext4_lasts_until_it_is_mounted_again(node):
    node.add_disks("nvme1n1")
    node.log("EXT4-fs error (device nvme1n1): ext4_lookup:1855: inode #12: checksum invalid")
    assert node.look() == ["unhealthy filesystem_damaged ssd0"]
    node.log("EXT4-fs (nvme1n1): mounted filesystem with ordered data mode.")
    assert node.look() == []


def test_a_check_with_a_syntax_error_has_not_failed(node):
    node.add_check("typo", "if then")
    assert node.run() == ["degraded check_not_run typo"]
    assert "syntax error" in node.conditions[0].message


def test_what_a_private_check_prints_is_not_shown(node):
    node.add_check("private", "set -x; : hunter2; exit 2", mode=0o700)
    assert node.run() == ["unhealthy check_failed private"]
    stored = [path.read_text() for path in node.root.rglob("*.json")]
    assert "hunter2" not in repr([node.conditions, stored])
