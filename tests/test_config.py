import os
import re
from datetime import date
from pathlib import Path

import msgspec
import pytest

from lab.sandbox import NOBODY
from nodeagent import config
from nodeagent.errors import SettingsError, UsageError
from nodeagent.settings import Settings

CLEAN = (
    '[node]\njob = "ps"\n[disks]\nblock = 2\nfs_type = "xfs"\nraid0 = true\nbind = ["/a", "/b"]\n'
)


@pytest.fixture
def load(tmp_path):
    def load(content="", flags=None, **environ):
        file = tmp_path / "settings.toml"
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return config.load(file, flags, environ).settings

    return load


def test_later_layers_win_and_config_says_which(sandbox):
    sandbox.configure('[disks]\nblock = 1\nexpect = 1\nfs_type = "xfs"\n[node]\njob = "a"')
    sandbox.write("/etc/nodeagent/conf.d/20-b.toml", '[disks]\nblock = 3\n[node]\njob = "c"')
    sandbox.write("/etc/nodeagent/conf.d/10-a.toml", "[disks]\nblock = 2\nexpect = 2")
    sandbox.write("/etc/nodeagent/conf.d/30-c.toml.bak", "[disks]\nblock = 9")
    shown = sandbox.json("config", env={"NODEAGENT_NODE_JOB": "d"}, user=NOBODY)
    expected = {
        "disks.raid0": (False, "default"),
        "disks.fs_type": ("xfs", "/etc/nodeagent/nodeagent.toml"),
        "disks.expect": (2, "/etc/nodeagent/conf.d/10-a.toml"),
        "disks.block": (3, "/etc/nodeagent/conf.d/20-b.toml"),
        "node.job": ("d", "NODEAGENT_NODE_JOB"),
    }
    for key, (value, source) in expected.items():
        section, name = key.split(".")
        assert (shown["settings"][section][name], shown["sources"][key]) == (value, source)

    sandbox.write("/run/other.toml", "[disks]\nblock = 7")
    option = ("--config", "/run/other.toml")
    for arguments in (("config", *option), (*option, "config")):
        disks = sandbox.json(*arguments)["settings"]["disks"]
        assert (disks["block"], disks["expect"]) == (7, None)


def test_an_ascii_locale_prints_any_setting(sandbox):
    sandbox.configure('[disks]\nmount_root = "/mnt/données"')
    env = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert sandbox.json("config", env=env)["settings"]["disks"]["mount_root"] == "/mnt/données"
    assert r"/mnt/donn\xe9es" in sandbox.nodeagent("config", env=env).stdout


def test_a_flag_beats_a_variable_which_beats_the_kubernetes_scripts(load):
    environ = {"NODE_LOCAL_SSDS_EXT": "1,scsi,fs", "NODEAGENT_DISKS_SPEC": "2,scsi,fs"}
    assert load(flags={"disks.spec": None}, **environ).disks.spec == "2,scsi,fs"
    assert load(flags={"disks.spec": "3,scsi,fs"}, **environ).disks.spec == "3,scsi,fs"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\ufeff" + CLEAN.replace("\n", "  \n\n\t"),
        CLEAN.replace("[disks]", "[Disks]").replace("fs_type", "FS-Type").replace("xfs", " XFS"),
        CLEAN.replace("2", '"2"').replace("true", '"Yes"').replace('["/a", "/b"]', '"/a/, /b,"'),
    ],
)
def test_a_file_as_people_save_it_means_the_same(load, content):
    assert load(content) == load(CLEAN) != Settings()


def test_variables_as_people_type_them_mean_the_same(load):
    assert load(CLEAN) == load(
        NODEAGENT_NODE_JOB=" ps\r",
        NODEAGENT_NODE_TASK="",
        NODEAGENT_DISKS_BLOCK="2 ",
        NODEAGENT_DISKS_FS_TYPE="Xfs",
        NODEAGENT_DISKS_RAID0="TRUE",
        NODEAGENT_DISKS_BIND='["/a", "/b"]',
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[disks]\nblok = 1", "unknown setting disks.blok .* Did you mean disks.block"),
        ("block = 1", "Did you mean disks.block"),
        ("[disks]\nblock = 1\nBlock = 2", "sets disks.block twice"),
        ("[disks]\nblock = 65", "disks.block cannot be 65"),
        ("[disks]\nblock = true", "disks.block cannot be True"),
        ("[disks]\nmode = 777", "octal digits in quotes"),
        ("[disks]\nmount_root = 'disks'", "absolute"),
        ("[disks]\nmount_options = 'noatime,ro'", "'ro'"),
        ("[disks]\nbind = ['/a', '/a/b']", "/a/b is inside /a"),
        ("[disks]\nspec = '1,sata,fs'", "neither scsi nor nvme"),
        ("[disks]\nspec = '1,scsi,fs'\nraid0 = true", "excludes block and raid0"),
        ("[disks]\nspec = '-1,scsi,fs'", "not a whole number"),
        ("[disks]\nspec = '1,scsi,raw'", "neither fs nor block"),
        ("[disks]\nspec = '60,scsi,fs;5,nvme,fs'", "65 disks, and the limit is 64"),
        ("[disks]\nspec = '1,scsi,fs'\nbind = ['/a']", "excludes bind"),
        ("[disks]\nephemeral = true\nblock = 1", "ephemeral .* excludes block"),
        ("[[disks.match]]\nmin_size = 2\nmax_size = 1", "min_size is above max_size"),
        ("[[disks.match]]", "needs by_id"),
        ("[[disks.match]]\nmodel = ' '\nmin_size = 1", "empty condition"),
        ("[[disks.match]]\nmodel = 'x'\nmin_sise = 1", "min_sise"),
        ("[[disks.match]]\nmin_size = '3 T'", "not a size"),
        ("[node]\njob = 'my-job'", "a job name is"),
        ("[node]\naddress = 'host:70000'", "65535"),
        ("[node", "not valid TOML"),
        ("[node]\njob =\xa0'ps'", "line 2, column 6.* no-break space"),
        ("[node]\njob = \u201cps\u201d", "line 2, column 7.* straight quotes"),
        ("[node]\njob = ps\n", "Text needs straight quotes"),
        ("[disks]\nspec = '$SPEC'", r": '\$SPEC' is not COUNT"),
        ("[accelerators]\nignore_xids = [1, 'x']", r"a whole number, not text, at \[1\]"),
        ("[registry]\nttl = nan", "registry.ttl cannot be nan"),
        ('[disks]\nmount_options = "a\\u0000b"', "mount_options .* NUL"),
        ('[[disks.match]]\nmodel = "\\u0000"', "disks.match .* NUL"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        pytest.param("#" * 2**21, "larger than the limit", id="huge"),
    ],
)
def test_a_bad_setting_is_named_with_its_cause_and_its_file(load, content, message):
    with pytest.raises(SettingsError, match=r"settings\.toml") as caught:
        load(content)
    assert re.search(message, f"{caught.value} {caught.value.hint}")


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("{" + ".".join(["a"] * 3000) + " = 1}", "nested more than 32 levels|parts"),
        ("[" * 5000 + "]" * 5000, "recursion|nested"),
        (("{" + "a." * 30 + "a = ") * 100 + "1" + "}" * 100, "nested more than 32 levels"),
        (f"[0x{'f' * 5000}]", "more than 64 bits"),
        (f"['{'x' * 4097}']", "limit of 4096 characters"),
        (str([1] * 4097), "4097 entries, and the limit is 4096"),
    ],
    ids=["dots", "lists", "tables", "number", "text", "entries"],
)
def test_a_value_past_a_limit_is_refused_in_a_file_and_in_a_variable(load, value, message):
    with pytest.raises(SettingsError, match=message):
        load(f"[accelerators]\nignore_xids = {value}")
    with pytest.raises(SettingsError, match=message):
        load(NODEAGENT_ACCELERATORS_IGNORE_XIDS=value)


def test_many_dots_in_a_comment_or_a_value_are_only_text(load):
    name = "0." * 32 + "ip6.arpa"
    settings = load(f"# {name}\n[node]\ndrain_reason = '{name}'")
    assert settings.node.drain_reason == name


def test_a_folder_of_settings_may_be_absent_but_not_unreadable(sandbox):
    assert sandbox.json("config", user=NOBODY)["settings"]["registry"]["cluster"] == "default"
    sandbox.write("/etc/nodeagent/conf.d/cluster.toml", 'registry.cluster = "train"')
    for damage, complaint in [
        ("chmod 711 conf.d", "/etc/nodeagent/conf.d: Permission denied"),
        ("chmod 744 conf.d", "cluster.toml: Permission denied"),
        ("chmod 755 conf.d; chmod 700 .", "/etc/nodeagent: Permission denied"),
        ("chmod 755 .; rm -r conf.d; ln -s /not/mounted conf.d", "conf.d: No such file"),
        ("rm conf.d; touch conf.d", "conf.d: Not a directory"),
    ]:
        sandbox.shell(f"cd /etc/nodeagent; {damage}")
        assert complaint in sandbox.nodeagent("config", user=NOBODY, status=78).stderr


@pytest.mark.parametrize("key", config.SETTING_TYPES)
def test_every_setting_takes_an_odd_value_or_says_what_is_wrong_with_it(key):
    def outcome(value):
        try:
            settings = config.load(Path(os.devnull), {key: value}, {}).settings
        except UsageError as error:
            return error.message
        return msgspec.json.encode(settings).decode()

    assert "not UTF-8 text: it has the byte 0xe9" in outcome("/caf\udce9")
    texts = "", " ", "/\x9b", "\u0663", "\xb2", "[", "{}", "[[]]", "1e999", "9" * 400, ":", "a\nb"
    for value in *texts, -1, 2**63, 0.5, float("inf"), True, [], [{}], {"a": []}, date.min:
        assert key.partition(".")[2] in outcome(value)


@pytest.mark.parametrize(
    "service", ["NODEAGENT", "NODEAGENT_ETCD", "NODEAGENT_FRAMEWORKS_LOCALHOST"]
)
def test_the_variables_of_a_kubernetes_service_are_no_settings(load, service):
    links = {
        "SERVICE_HOST": "10.0.0.1",
        "SERVICE_PORT": "9477",
        "SERVICE_PORT_HTTP_METRICS": "9477",
        "PORT": "tcp://10.0.0.1:9477",
        "PORT_9477_TCP": "tcp://10.0.0.1:9477",
        "PORT_9477_TCP_PROTO": "tcp",
        "PORT_9477_TCP_PORT": "9477",
        "PORT_53_UDP_ADDR": "10.0.0.1",
    }
    environ = {f"{service}_{name}": value for name, value in links.items()}
    assert load(**environ) == Settings()
    assert load(**environ, NODEAGENT_SERVICE_METRICS=":9477").service.metrics == "0.0.0.0:9477"
    for mistyped in "NODEAGENT_SERVICE_METRIC", "NODEAGENT_NODE_PORT":
        with pytest.raises(SettingsError, match=f"{mistyped} names no setting"):
            load(**environ, **{mistyped: "9477"})


def test_a_mistyped_variable_is_a_bad_setting_and_a_bad_flag_is_bad_usage(load):
    with pytest.raises(SettingsError) as caught:
        load(NODEAGENT_DISK_BLOCK="3")
    assert "NODEAGENT_DISKS_BLOCK" in caught.value.hint
    with pytest.raises(UsageError, match="my-job"):
        load(flags={"node.job": "my-job"})
