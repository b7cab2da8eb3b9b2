import json
import re
import subprocess
import urllib.parse
from pathlib import Path

import yaml

from churnwatch.demo.processes import free_port, running
from tests.harness.events import shop, till
from tests.harness.installation import http_get, wait_for
from tests.harness.tools import tool

ROOT = Path(__file__).parents[2]
RULES = ROOT / "deploy/prometheus/rules.yml"


def output(name, *arguments, **options):
    result = subprocess.run([tool(name), *map(str, arguments)], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def compose():
    return json.loads(output("docker-compose", "--profile", "demo", "config", "--format", "json", cwd=ROOT))["services"]


def rules():
    return yaml.safe_load(RULES.read_text())["groups"][0]["rules"]


def test_the_rules_load_fire_on_time_and_each_has_a_runbook_entry():
    output("promtool", "check", "config", ROOT / "deploy/prometheus/prometheus.yml")
    output("promtool", "test", "rules", tests := Path(__file__).with_name("rules.test.yml"))
    headings = re.findall(r"^## (\w+)$", (ROOT / "docs/runbook.md").read_text(), re.M)
    assert [rule["annotations"]["runbook"] for rule in rules()] == [f"docs/runbook.md#{h.lower()}" for h in headings]
    assert all(rule["alert"] in tests.read_text() for rule in rules())


def test_compose_publishes_ports_on_loopback_only_and_checks_every_lasting_service():
    services = compose()
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}
    assert [name for name, service in services.items() if "healthcheck" not in service] == ["demo"]


def test_the_kubernetes_manifests_build_with_probes_and_limits():
    documents = yaml.safe_load_all(output("kubectl", "kustomize", ROOT / "deploy/kubernetes"))
    pods = [document["spec"]["template"]["spec"] for document in documents if document["kind"] == "Deployment"]
    assert sorted(pod["containers"][0]["args"] for pod in pods) == [["trainer"], ["worker"]]
    for pod in pods:
        (container,) = pod["containers"]
        assert container["readinessProbe"]["httpGet"]["path"] == "/readyz"
        assert container["resources"]["limits"]["memory"]
        assert container["envFrom"][0]["configMapRef"]["name"].startswith("churnwatch-")


def test_the_compose_services_run_as_processes_and_prometheus_answers_every_dashboard_query(site, model_dir):
    addresses = {"kafka_brokers", "redis_url", "data_dir", "http_host"}
    services = {}
    site.publish(model_dir)
    site.create_topics()
    site.send(shop(300, days=100))
    for name, service in compose().items():
        if "build" in service and name != "demo":
            variables = {
                key.removeprefix("CHURNWATCH_").lower(): value for key, value in service["environment"].items()
            }
            assert addresses <= set(variables)
            services[name] = site.start(
                *service["command"], **{k: v for k, v in variables.items() if k not in addresses}
            )
    for service in services.values():
        service.ready("/healthz")
    site.settle()

    jobs = [
        {"job_name": f"churnwatch-{name}", "static_configs": [{"targets": [f"127.0.0.1:{services[name].port}"]}]}
        for name in ("worker", "trainer")
    ]
    config = {"global": {"scrape_interval": "1s"}, "rule_files": [str(RULES)], "scrape_configs": jobs}
    (site.folder / "prometheus.yml").write_text(json.dumps(config))
    port = free_port()
    command = [
        tool("prometheus"),
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=tsdb",
        f"--web.listen-address=127.0.0.1:{port}",
    ]
    site.enter_context(running(command, site.folder / "prometheus.log"))
    site.send(till(100, 101))

    def empty(queries):
        replies = {
            query: http_get(port, "/api/v1/query?" + urllib.parse.urlencode({"query": query})) for query in queries
        }
        return [
            query
            for query, (status, body) in replies.items()
            if status != 200 or not json.loads(body)["data"]["result"]
        ]

    panels = json.loads((ROOT / "deploy/grafana/dashboards/churnwatch.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    queries += re.findall(r"churnwatch_\w+(?:{.*?})?", " ".join(rule["expr"] for rule in rules()))
    wait_for(lambda: not empty(queries), lambda: f"data from {empty(queries)}")
    for name in ("worker", "trainer"):
        output("promtool", "check", "metrics", input=services[name].get("/metrics")[1])
        assert {json.loads(line)["level"] for line in services[name].log.splitlines()} <= {"INFO", "WARNING", "ERROR"}
    assert services["worker"].stop() == 0
