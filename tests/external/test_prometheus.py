"""The metrics, dashboards and alerts, against a real Prometheus."""

import json
import re
import subprocess
from urllib.parse import urlencode

from conftest import ROOT, free_port, get, until

DASHBOARDS = [json.loads(path.read_text()) for path in (ROOT / "deploy/grafana/dashboards").glob("*.json")]


def queries(dashboard):
    yield from (target["expr"] for panel in dashboard["panels"] for target in panel["targets"])
    yield from (annotation["expr"] for annotation in dashboard["annotations"]["list"])
    for variable in dashboard["templating"]["list"]:
        if found := re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]):
            yield f'count_values("n", {found[1]}) by ({found[2]})'


def test_every_query_of_both_dashboards_returns_data(start_proxy, spawn, tmp_path):
    proxy, address = start_proxy("--window", "4096"), f"127.0.0.1:{free_port()}"
    scrape = {"job_name": "trimtab", "static_configs": [{"targets": [proxy.admin.removeprefix("http://")]}]}
    (tmp_path / "config").write_text(json.dumps({"global": {"scrape_interval": "1s"}, "scrape_configs": [scrape]}))
    flags = ["--config.file=config", "--storage.tsdb.path=data", f"--web.listen-address={address}"]
    spawn("prometheus", *flags, cwd=tmp_path, stderr=subprocess.DEVNULL)

    def ask(query):
        query = re.sub(r"\$(instance|upstream|model)", ".*", re.sub(r"\$__\w+", "5m", query))
        return json.loads(get(f"http://{address}/api/v1/query?{urlencode({'query': query})}"))["data"]["result"]

    # Healthy traffic only, in two bursts with a scrape after each.
    for burst in (1, 2):
        for turns in range(40):
            proxy.chat(turns, stream=bool(turns % 2), max_tokens=100 * burst)
        until(lambda burst=burst: ask(f"sum(trimtab_requests_total) == {40 * burst}"))

    assert len(DASHBOARDS) == 2
    assert [query for dashboard in DASHBOARDS for query in queries(dashboard) if not ask(query)] == []
    subprocess.run(["promtool", "check", "metrics"], input=get(f"{proxy.admin}/metrics"), text=True, check=True)
    alerts = (ROOT / "deploy/prometheus/alerts.yaml").read_text()
    assert all(ask(name) for name in re.findall(r"trimtab_\w+", alerts))


def test_every_panel_has_a_unit_and_a_description():
    panels = [panel for dashboard in DASHBOARDS for panel in dashboard["panels"]]
    assert panels and all(panel["description"] and panel["fieldConfig"]["defaults"]["unit"] for panel in panels)


def test_the_alerts_fire_when_they_should():
    for command in ("check config prometheus.yaml", "test rules alerts.test.yaml"):
        subprocess.run(["promtool", *command.split()], cwd=ROOT / "deploy/prometheus", check=True)
