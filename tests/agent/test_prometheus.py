"""The dashboard's queries and the alert rules, on a real Prometheus that scrapes real daemons."""

import json
import re
from subprocess import DEVNULL

import urllib3

from lab.daemon import METRICS, Served
from lab.network import entered, eventually
from lab.sandbox import CHECKOUT

SECOND, NOBODY_LISTENS, PROMETHEUS = "127.0.0.1:9478", "127.0.0.1:9", "127.0.0.1:9090"
SAVES_AND_FAILS_ONCE = """
    cd $NODEAGENT_RUN_CHECKPOINT_DIR; [ $NODEAGENT_RUN_ATTEMPT = 1 ] && exit
    echo >one; touch one.done; exit 1
"""


def test_every_panel_has_data_and_the_right_alerts_fire(sandbox, gpus):
    sandbox.add_google_ssds(2)
    sandbox.nodeagent("mount-ssds")
    Served(sandbox, "--metrics", METRICS)
    Served(sandbox, "--metrics", SECOND, "--node=second")
    run = "run", "torch", "--size=1", "--checkpoints", "--", "sh", "-c", SAVES_AND_FAILS_ONCE
    sandbox.nodeagent(*run, env={"NODEAGENT_SUPERVISOR_GATHER": "0"})
    gpus[0].log_xid(79)
    gpus[1].log_xid(63)
    sandbox.shell("umount /mnt/disks/ssd1; fallocate -l 900M /mnt/disks/ssd0/file || true")

    rules = (CHECKOUT / "systemd/alerts.yml").read_text()
    sandbox.write("/run/alerts.yml", re.sub(r"for: \w+", "for: 0s", rules))
    targets = [{"targets": [METRICS, SECOND, NOBODY_LISTENS]}]
    settings = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": ["alerts.yml"],
        "scrape_configs": [{"job_name": "nodeagent", "static_configs": targets}],
    }
    sandbox.write("/run/prometheus.yml", json.dumps(settings))
    options = "--config.file=/run/prometheus.yml", "--storage.tsdb.path=/run/series"
    sandbox.start("prometheus", *options, f"--web.listen-address={PROMETHEUS}", stderr=DEVNULL)

    def query(expression):
        retries = urllib3.Retry(100, backoff_factor=0.1, backoff_max=1, status_forcelist=[503])
        with entered(sandbox), urllib3.PoolManager(retries=retries) as http:
            url = f"http://{PROMETHEUS}/api/v1/query"
            return http.request("GET", url, fields={"query": expression}).json()["data"]["result"]

    for panel in json.loads((CHECKOUT / "systemd/dashboard.json").read_text())["panels"]:
        eventually(lambda panel=panel: query(panel["targets"][0]["expr"]))
    quiet = {"NodeAgentRegistryUnreachable", "NodeAgentPartFailing"}
    due = set(re.findall(r"alert: (\w+)", rules)) - quiet
    eventually(lambda: {it["metric"]["alertname"] for it in query("ALERTS")} == due)
