WRITE_TOO_MUCH = (
    "import pathlib, nodeagent.state as state;"
    "state.write_atomically(pathlib.Path('/mnt/state/file'), bytes(2**20))"
)


def test_a_full_disk_leaves_the_old_file_and_no_draft(sandbox):
    sandbox.shell("mount -m -t tmpfs -o size=64k tmpfs /mnt/state; echo old >/mnt/state/file")
    error = sandbox.run("python", "-c", WRITE_TOO_MUCH, status=1).stderr
    assert "cannot write /mnt/state/file: No space left on device" in error
    assert sandbox.shell("cd /mnt/state; ls -A; cat file") == "file\nold\n"
