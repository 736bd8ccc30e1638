"""Directories bound onto the SSDs."""

import signal

import pytest

from lab.sandbox import MIB, NOBODY
from tests.support.disks import STATE, hold, mounts, put, wrap

APP = "/var/lib/my app"
DESCRIBE = f"""cd '{APP}'; find . -printf '%p %y %U:%G %m %n %l\\n' | sort
python -c "import os; print(os.getxattr('file', 'user.note'))" """


@pytest.fixture
def node(sandbox):
    sandbox.add_google_ssds(2, size=64 * MIB)
    sandbox.configure(f'[disks]\nbind = ["{APP}"]')
    sandbox.shell(
        f"mkdir -m 710 '{APP}'; cd '{APP}'; echo old >file; ln file twin; ln -s /etc link;"
        "chown 12:34 . file; chmod 4750 file;"
        "python -c \"import os; os.setxattr('file', 'user.note', b'kept')\""
    )
    return sandbox


def refusal(node, **options):
    (directory,) = node.json("mount-ssds", **options)["directories"]
    assert not any("app" in target for target, _ in mounts(node))
    return directory["reasons"][0]


def on_the_ssd(node, script):
    """Run a script in the folder that holds the copies, which no job can see."""
    return node.run(
        "unshare",
        "--mount",
        "sh",
        "-ec",
        f"mount {node.disks[0].device} /mnt; cd /mnt/.nodeagent; {script}",
    ).stdout


def test_contents_are_carried_over_once_and_the_original_stays(node):
    original = node.shell(DESCRIBE)
    assert node.json("mount-ssds", "--dry-run")["directories"][0]["steps"][-2:] == ["copy", "bind"]
    node.nodeagent("mount-ssds")
    assert node.disks[0].device in node.shell(f"findmnt -no SOURCE '{APP}'")
    assert node.shell(DESCRIBE) == original
    node.write(f"{APP}/file", "new")
    assert not node.json("mount-ssds")["changed"]

    node.reboot()
    node.nodeagent("mount-ssds")
    assert node.path(f"{APP}/file").read_text() == "new"
    node.configure("")
    node.nodeagent("unmount-ssds")
    assert node.path(f"{APP}/file").read_text() == "old\n"


def test_an_interrupted_copy_is_never_used(node):
    original = node.shell(DESCRIBE)
    env = wrap(node, "cp", 'real "$@"; rm "${!#}/file"; touch "${!#}/junk"; kill -KILL $PPID')
    node.nodeagent("mount-ssds", env=env, status=-signal.SIGKILL)
    node.nodeagent("mount-ssds")
    assert node.shell(DESCRIBE) == original


def test_a_copy_that_does_not_fit_leaves_the_original_in_use_and_the_ssd_empty(node):
    node.shell(f"yes | head -c 80M >'{APP}/big'")
    assert "No space left" in refusal(node, status=1)["message"]
    assert on_the_ssd(node, "find -type f") == ""


def test_a_directory_in_use_is_refused_by_naming_its_user(node):
    hold(node, f"exec 3<'{APP}/file'")
    assert "in use by sleep (pid" in refusal(node, status=65)["message"]


@pytest.mark.parametrize(
    "container",
    [
        f"mount -m --bind '{APP}' /run/data",
        "mount -m --bind /var/lib /run/host; exec 3<'/run/host/my app/file'",
        f"mount -m -t overlay -o 'lowerdir={APP}:/usr/share' overlay /run/rootfs",
    ],
)
def test_a_directory_that_a_container_uses_under_another_path_is_refused(node, container):
    hold(node, container, "unshare", "--mount")
    assert "in use by sleep (pid" in refusal(node, status=65)["message"]


def test_a_containers_own_directory_of_the_same_name_is_no_obstacle(node):
    hold(node, f"mount -t tmpfs theirs '{APP}'; exec 3>'{APP}/file'", "unshare", "--mount")
    assert node.json("mount-ssds")["directories"][0]["outcome"] == "bound"


@pytest.mark.parametrize(
    ("keep", "shown"), [("copy", "on the ssd"), ("original", "on the root disk")]
)
def test_what_was_written_in_a_boot_without_the_disks_is_not_covered_silently(node, keep, shown):
    node.shell(f"nodeagent mount-ssds; echo on the ssd >'{APP}/file'")
    images = [(disk.links[0], disk.image) for disk in node.disks]
    for disk in list(node.disks):
        node.remove_disk(disk)
    node.reboot()
    assert refusal(node, status=65)["code"] == "no_storage"
    node.write(f"{APP}/file", "on the root disk")
    for link, image in images:
        node.add_disk(link, image=image)
    reason = refusal(node, status=65)
    assert reason["code"] == "directory_changed"
    assert f"--keep-copy '{APP}'" in reason["remedy"]
    node.nodeagent("mount-ssds", f"--keep-{keep}", APP)
    for _boot in range(2):
        assert node.shell(f"mountpoint -q '{APP}'; cat '{APP}/file'").strip() == shown
        node.reboot()
        node.nodeagent("mount-ssds")
    assert "on the ssd" in on_the_ssd(node, "cat */file")


def test_a_directory_with_a_mount_inside_is_refused(node):
    node.shell(f"mount -m -t tmpfs secrets '{APP}/pod'")
    assert refusal(node, status=65)["code"] == "target_occupied"


@pytest.mark.parametrize("make", ["touch", "ln -s /var/lib/moved"])
def test_a_file_or_link_in_place_of_the_directory_is_refused(node, make):
    node.shell(f"mv '{APP}' /var/lib/moved; {make} '{APP}'")
    assert refusal(node, status=65)["message"] == "it is not a directory"


def test_another_disk_does_not_stand_in_for_the_one_that_holds_the_copies(node):
    put(node.disks[0], b"rows")
    assert refusal(node, status=65)["code"] == "no_storage"


@pytest.mark.parametrize("lose_state", [False, True])
def test_a_directory_follows_its_live_copy_when_another_disk_becomes_the_first(node, lose_state):
    node.shell(f"nodeagent mount-ssds --block 1; echo live >'{APP}/file'")
    node.shell("nodeagent wipe-ssds 0 --yes" + f"; rm -r {STATE}" * lose_state)
    node.reboot()
    node.nodeagent("mount-ssds")
    assert node.path(f"{APP}/file").read_text() == "live\n"
    node.remove_disk(node.disks[1])
    node.reboot()
    assert "live copy is on ssd1" in refusal(node, status=65)["message"]


def test_stale_state_does_not_lead_away_from_the_live_copy(node):
    node.shell(f"nodeagent mount-ssds; cp -a {STATE} /home/backup; nodeagent wipe-ssds 0 --yes")
    node.shell(f"nodeagent mount-ssds --block 1; echo live >'{APP}/file'")
    node.shell(f"nodeagent wipe-ssds 0 --yes; cp -a /home/backup/. {STATE}")
    node.reboot()
    node.nodeagent("mount-ssds")
    assert node.path(f"{APP}/file").read_text() == "live\n"


def test_a_very_deep_tree_that_does_not_fit_is_cleared_away(node):
    deep = "/".join("d" * 1200)
    node.shell(f"cd '{APP}'; mkdir -p {deep}; yes | head -c 80M >{deep}/big")
    try:
        assert refusal(node, status=1)["code"] == "command_failed"
        assert on_the_ssd(node, "ls -A") == "scratch\n"
    finally:
        node.shell(f"rm -r '{APP}/d'")


def test_a_copy_that_took_too_long_names_its_timeout_and_is_never_bound(node):
    env = wrap(node, "cp", 'real "$@"; sleep 600') | {"NODEAGENT_DISKS_COPY_TIMEOUT": "0.5"}
    assert refusal(node, env=env, status=75)["message"].endswith("(disks.copy_timeout)")
    assert on_the_ssd(node, "ls -A") == "scratch\n"


def test_a_root_job_that_is_given_scratch_can_neither_read_nor_erase_a_directory(node):
    node.nodeagent("mount-ssds")
    original = node.shell(DESCRIBE)
    assert (
        node.shell("cd /mnt/disks/ssd0; ls -A; mkdir .nodeagent; find . -mindepth 1 -delete") == ""
    )
    assert node.shell(DESCRIBE) == original
    scratch, bound = (node.shell(f"findmnt -no OPTIONS '{it}'") for it in ("/mnt/disks/ssd0", APP))
    assert "nosuid,nodev" in scratch
    assert "nosuid" not in bound
    assert "nodev" not in bound


@pytest.mark.parametrize(
    ("plant", "user"),
    [
        ("ln -s /run/victim .nodeagent", NOBODY),
        ("mkdir -m 700 .nodeagent; chattr +i .nodeagent", 0),
        (
            "mkdir -m 700 .nodeagent; cd $_; n=%2Fvar%2Flib%2Fmy%20app; mkdir $n;>copied-$n",
            0,
        ),
    ],
)
def test_nothing_that_a_job_left_in_scratch_is_followed_or_in_the_way(node, plant, user):
    node.shell("mkdir -m 700 /run/victim; nodeagent mount-ssds --config /dev/null")
    node.shell(f"cd /mnt/disks/ssd0; {plant}", user=user)
    node.nodeagent("mount-ssds")
    shown = node.shell(
        f"mountpoint -q '{APP}'; ls -A /run/victim; ls -A /mnt/disks/ssd0; cat '{APP}/file'"
    )
    assert shown == ".nodeagent\nold\n"


def test_a_directory_that_is_taken_off_the_list_does_not_go_back_in_time(node):
    node.shell(f"nodeagent mount-ssds; echo new >'{APP}/file'")
    node.configure("")
    node.reboot()
    (directory,) = node.json("mount-ssds", status=65)["directories"]
    assert directory["reasons"][0]["code"] == "directory_dropped"
    assert node.path(f"{APP}/file").read_text() == "new\n"
    node.nodeagent("mount-ssds", "--keep-copy", APP)
    node.reboot()
    assert node.json("mount-ssds")["directories"] == []
    assert node.shell(f"! mountpoint -q '{APP}'; cat '{APP}/file'") == "new\n"


def test_the_only_copy_outlives_an_original_that_was_emptied_and_changed(node):
    node.shell(f"nodeagent mount-ssds; nodeagent unmount-ssds; rm '{APP}'/*; nodeagent mount-ssds")
    assert node.path(f"{APP}/file").read_text() == "old\n"
    node.shell(f"nodeagent unmount-ssds; touch '{APP}/lock'")
    assert refusal(node, status=65)["code"] == "directory_changed"
    assert on_the_ssd(node, "cat */file") == "old\n"


def test_an_original_that_alone_has_changed_is_copied_again(node):
    node.shell(f"nodeagent mount-ssds; nodeagent unmount-ssds; echo newer >'{APP}/file'")
    node.nodeagent("mount-ssds")
    assert node.shell(f"mountpoint -q '{APP}'; cat '{APP}/file'") == "newer\n"


@pytest.mark.parametrize("written_meanwhile", [False, True])
def test_a_live_copy_that_comes_back_is_used_unless_its_rival_was_too(node, written_meanwhile):
    node.shell(f"nodeagent mount-ssds --block 1; echo live >'{APP}/file'")
    node.shell(f"nodeagent wipe-ssds 0 --yes; rm -r {STATE}")
    away = node.disks[1]
    links, away.links = away.links, ()
    node.reboot()
    node.shell("nodeagent mount-ssds" + f"; echo later >'{APP}/file'" * written_meanwhile)
    away.links = links
    node.reboot()
    if written_meanwhile:
        assert refusal(node, status=65)["code"] == "directory_changed"
    else:
        assert node.shell(f"nodeagent mount-ssds >&2; cat '{APP}/file'") == "live\n"


def test_a_refused_wipe_leaves_the_directory_bound(node):
    node.nodeagent("mount-ssds")
    node.write(f"{APP}/file", "new")
    hold(node, "cd /mnt/disks/ssd0")
    assert "held by sleep" in node.nodeagent("wipe-ssds", 0, "--yes", status=65).stderr
    assert node.path(f"{APP}/file").read_text() == "new"


def test_what_the_checker_recovers_of_a_directory_is_not_handed_to_jobs(node):
    node.shell("nodeagent mount-ssds; nodeagent unmount-ssds")
    on_the_ssd(node, "echo secret >'../lost+found/#17'")
    assert node.shell("nodeagent mount-ssds >&2; ls -A /mnt/disks/ssd0") == ""


def test_with_its_disk_dead_the_advised_command_moves_a_directory_to_the_next(node):
    node.nodeagent("mount-ssds")
    node.reboot()
    node.remove_disk(node.disks[0])
    assert refusal(node, status=65)["code"] == "no_storage"
    node.nodeagent("mount-ssds", "--keep-original", APP, status=None)
    assert node.disks[0].device in node.shell(f"findmnt -no SOURCE '{APP}'")


def test_a_machine_that_comes_back_without_its_first_disk_binds_on_the_next(node):
    node.nodeagent("mount-ssds")
    node.reboot()
    for disk in list(node.disks):
        node.remove_disk(disk)
    node.add_disk("google-local-ssd-1", size=64 * MIB)
    node.shell(f"nodeagent mount-ssds; mountpoint '{APP}'")


def test_with_every_disk_excluded_old_contents_do_not_show_unannounced(node):
    node.nodeagent("mount-ssds")
    node.reboot()
    node.configure(f'[disks]\nbind = ["{APP}"]\nexclude = [{{ by_id = "google-*" }}]')
    assert "its live copy is on ssd0" in refusal(node, status=65)["message"]
    node.shell(f"nodeagent mount-ssds --keep-original '{APP}'; nodeagent mount-ssds")
