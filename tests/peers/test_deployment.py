"""The files in docker/, checked by the real programs that read them, and run without an engine."""

import json
import re
import subprocess
import tomllib
import urllib.parse
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

from cluster import TOOLS, ApiServer, Etcd
from containers import ROOT, Container, Dockerfile, can_isolate, private_network
from harness import (
    EVALCOL,
    OTELCOL,
    Collector,
    attributes,
    get,
    run_evalcol,
    running,
    wait_for,
)
from monitoring import DEBIAN, promtool

DOCKER = ROOT / "docker"
MANIFESTS = sorted((DOCKER / "kubernetes").glob("*.yaml"))
# Where containers would each have an address, they each have one on loopback.
HOSTS = {"evalcol": "127.0.0.2", "collector": "127.0.0.3", "jaeger": "127.0.0.4"}

needs_tools = pytest.mark.skipif(not TOOLS.exists(), reason="`install` found no micromamba")
needs_debian = pytest.mark.skipif(not DEBIAN.exists(), reason="`install` found no apt")
each_manifest = pytest.mark.parametrize("path", MANIFESTS, ids=lambda path: path.stem)


class Backend(Collector):
    """Stands in for a destination that takes OTLP over gRPC on the usual port."""

    PORTS = ("http",)

    def __init__(self, directory):
        super().__init__(directory)
        self.address["grpc"] = f"{HOSTS['jaeger']}:4317"

    def scored_roots(self):
        return [attributes(span) for span in self.spans() if "eval.failed" in attributes(span)]


@pytest.fixture
def new_container(tmp_path_factory):
    if not can_isolate():
        pytest.skip("needs root, for a chroot and a network namespace")
    with private_network(), ExitStack() as containers:

        def new(name, hosts=HOSTS):
            container = Container(tmp_path_factory.mktemp(name), hosts)
            containers.callback(container.close)
            return container

        yield new


@pytest.fixture
def backend(new_container, tmp_path_factory):
    with running(Backend, tmp_path_factory) as backend:
        yield backend


def mebibytes(quantity):
    return int(quantity[:-2]) * {"Mi": 1, "Gi": 1024}[quantity[-2:]]


def seconds(duration):
    return int(duration.removesuffix("s"))


# The image


def test_the_build_context_has_what_the_build_reads():
    everything, *exceptions = re.findall(r"^[^#\n].*", (ROOT / ".dockerignore").read_text(), re.M)
    assert everything == "*"
    context = [ROOT / line.removeprefix("!") for line in exceptions]
    embedded = [
        (source.parent / name).resolve()
        for source in (ROOT / "src").rglob("*.rs")
        for name in re.findall(r'include_(?:str|bytes)!\(\s*"([^"]+)"', source.read_text())
    ]
    copied = [ROOT / source for options, source, _ in Dockerfile().copies() if not options]
    # Cargo builds nothing if a target that the manifest names is missing.
    manifest = tomllib.loads((ROOT / "Cargo.toml").read_text())
    named = [ROOT / "benches" / bench["name"] for bench in manifest["bench"]]
    assert embedded and copied
    for path in [*embedded, *copied, *named, *ROOT.glob("Cargo.*"), *ROOT.glob("build.rs")]:
        assert any(path.is_relative_to(kept) for kept in context), path

    dockerfile = (DOCKER / "Dockerfile").read_text()
    assert re.search(r"cargo build .*--features (\w+)", dockerfile)[1] in manifest["features"]
    assert f"FROM rust:{manifest['package']['rust-version']}-" in dockerfile


def test_the_image_scores_as_a_user_with_nothing_but_its_volume(new_container):
    image = Dockerfile()
    evalcol = new_container("image").install_image()
    assert evalcol.execute(image.health_check)[0] == 1

    wait_for(evalcol.start().is_healthy, "the health check to pass")
    assert "Uid:\t65532" in Path(f"/proc/{evalcol.process.pid}/status").read_text()
    listening = re.findall(r"address=0\.0\.0\.0:(\d+)", evalcol.log())
    assert sorted(listening) == image.all("EXPOSE")[0].split()
    sent = run_evalcol("demo", "--send", f"http://{HOSTS['evalcol']}:4318", "--duration", "0s")
    assert sent.returncode == 0, sent.stderr
    evalcol.stop()

    assert "answered_in_time" in evalcol.log()
    assert list(evalcol.path(image.volumes[0]).glob("journal*"))


def test_a_config_that_replaces_the_images_own_keeps_its_journal_in_the_volume(new_container):
    evalcol = new_container("image").install_image()
    evalcol.write("/own.yaml", "exporters: {prometheus: {}}")
    wait_for(evalcol.start(["run", "--config", "/own.yaml"]).is_healthy, "the health check to pass")
    assert list(evalcol.path(Dockerfile().volumes[0]).glob("own-*/journal*"))


# Compose


def compose_config(text):
    command = [TOOLS / "docker-compose", "--project-directory", DOCKER, "--file", "-"]
    return subprocess.run(
        [*command, "config", "--format", "json"], input=text, capture_output=True, text=True, env={}
    )


@pytest.fixture(scope="module")
def services():
    checked = compose_config((DOCKER / "compose.yaml").read_text())
    assert (checked.returncode, checked.stderr) == (0, "")
    return json.loads(checked.stdout)["services"]


def mounts(service):
    return {volume["target"]: volume["source"] for volume in service.get("volumes", [])}


@needs_tools
@pytest.mark.parametrize("right, wrong", [("read_only:", "readonly:"), ("- journal:", "- diary:")])
def test_compose_notices_a_mistake(right, wrong):
    checked = compose_config((DOCKER / "compose.yaml").read_text().replace(right, wrong))
    assert checked.returncode != 0 and wrong.strip("- :") in checked.stderr


@needs_tools
def test_the_stack_is_on_loopback_and_its_files_agree(services):
    for service in services.values():
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))
        bound = [it["source"] for it in service.get("volumes", []) if it["type"] == "bind"]
        assert all(Path(source).is_file() for source in bound), bound
        if build := service.get("build"):
            assert Path(build["context"], build["dockerfile"]) == DOCKER / "Dockerfile"

    config = yaml.safe_load((DOCKER / "compose/evalcol.yaml").read_text())
    assert int(services["evalcol"]["mem_limit"]) == config["limits"]["memory_mib"] * 1.25 * 2**20
    default = json.loads(run_evalcol("schema").stdout)["properties"]["shutdown_timeout"]["default"]
    timeout = config.get("shutdown_timeout", default)
    assert seconds(services["evalcol"]["stop_grace_period"]) > seconds(timeout)

    grafana = mounts(services["grafana"])
    home = services["grafana"]["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]
    provider = Path(grafana["/etc/grafana/provisioning/dashboards/evalcol.yaml"]).read_text()
    assert yaml.safe_load(provider)["providers"][0]["options"]["path"] == str(Path(home).parent)
    assert Path(grafana[home]) == ROOT / "config/grafana-dashboard.json"


@needs_tools
@needs_debian
def test_the_stack_scores_its_traffic_and_alerts_on_it(services, new_container, backend):
    named_volumes = {}

    def create(name, program=None):
        container, service = new_container(name), services[name]
        container.install(program, f"/bin/{name}") if program else container.install_image()
        container.environment = container.environment | service.get("environment", {})
        container.command = service["command"] or container.command
        for target, source in mounts(service).items():
            if source := named_volumes.get(source, source.startswith("/") and Path(source)):
                container.copy(source, target)
            elif program:
                container.directory(target, container.user)
        for target, source in mounts(service).items():
            named_volumes.setdefault(source, container.path(target))
        return container

    create("rules").start().finish()
    promtool("check", "rules", *named_volumes["rules"].iterdir())
    promtool("check", "config", "--syntax-only", DOCKER / "compose/prometheus.yaml")
    prometheus = create("prometheus", DEBIAN / "usr/bin/prometheus").start()
    collector = create("collector", OTELCOL).start()
    evalcol = create("evalcol")
    # The one change: on a shared loopback, 0.0.0.0:4317 would take the Collector's port too.
    evalcol.write("/own.yaml", "receivers: {otlp: {protocols: {grpc: {endpoint: 'evalcol:4317'}}}}")
    evalcol.start([*evalcol.command, "--config", "/own.yaml"])
    wait_for(evalcol.is_healthy, "evalcol to be healthy")
    traffic = create("traffic").start()

    def query(expression):
        assert prometheus.process.poll() is None, prometheus.log()
        answer = get(f"http://127.0.0.1:9090/api/v1/query?query={urllib.parse.quote(expression)}")
        return answer and json.loads(answer)["data"]["result"]

    assert "eval.on_topic.score" in wait_for(backend.scored_roots, "scores to reach Jaeger")[0]
    wait_for(lambda: query('evalcol_evaluations_total{service="support-bot"} > 0'), "a scrape")
    wait_for(lambda: query('ALERTS{alertstate="firing", evaluator="looked_up_order"}'), "an alert")

    page = "http://localhost:9465/"
    assert "looked_up_order" in get(page, authorization="Bearer evalcol")
    assert not get(page)
    for container in (traffic, evalcol, collector, prometheus):
        container.stop()


# Kubernetes


class Manifest:
    def __init__(self, path):
        by_kind = {it["kind"]: it for it in yaml.safe_load_all(path.read_text())}
        self.files = by_kind["ConfigMap"]["data"]
        self.config = yaml.safe_load(self.files["config.yaml"])
        self.workload = (by_kind.get("StatefulSet") or by_kind["Deployment"])["spec"]
        self.service = by_kind.get("Service")
        self.pod = self.workload["template"]["spec"]
        self.is_sidecar = "initContainers" in self.pod
        self.evalcol = self.pod["initContainers" if self.is_sidecar else "containers"][0]
        self.ports = {port["name"]: port["containerPort"] for port in self.evalcol["ports"]}
        self.mounts = {it["name"]: it["mountPath"] for it in self.evalcol["volumeMounts"]}
        (config_volume,) = (it for it in self.pod["volumes"] if "configMap" in it)
        assert config_volume["configMap"]["name"] == by_kind["ConfigMap"]["metadata"]["name"]
        self.config_directory = self.mounts[config_volume["name"]]

    def journal_volume(self):
        """Where it is mounted, and its size."""
        if self.is_sidecar:
            (volume,) = (it for it in self.pod["volumes"] if "emptyDir" in it)
            return self.mounts[volume["name"]], volume["emptyDir"]["sizeLimit"]
        (claim,) = self.workload["volumeClaimTemplates"]
        size = claim["spec"]["resources"]["requests"]["storage"]
        return self.mounts[claim["metadata"]["name"]], size


@pytest.fixture(scope="module")
def api_server(tmp_path_factory):
    with running(Etcd, tmp_path_factory) as etcd:
        with running(ApiServer, tmp_path_factory, etcd=etcd) as server:
            yield server


def objections(api_server, text):
    return [said for it in yaml.safe_load_all(text) for said in api_server.objections(it)]


@needs_tools
@each_manifest
def test_kubernetes_accepts_the_manifest_as_restricted(api_server, path):
    assert objections(api_server, path.read_text()) == []


@needs_tools
@pytest.mark.parametrize(
    "name, right, wrong, objection",
    [
        ("gateway", "readinessProbe:", "readyProbe:", "unknown field"),
        ("gateway", "memory: 1280Mi", "memory: 1280MB", "quantities must match"),
        ("gateway", "runAsNonRoot: true", "runAsNonRoot: false", "would violate PodSecurity"),
        ("sidecar", "restartPolicy: Always", "", "startupProbe: Forbidden"),
        ("sidecar", "{name: evalcol-journal,", "{name: other,", "Not found"),
    ],
)
def test_kubernetes_notices_a_mistake(api_server, name, right, wrong, objection):
    text = (DOCKER / f"kubernetes/{name}.yaml").read_text().replace(right, wrong)
    assert objection in "".join(objections(api_server, text))


@each_manifest
def test_the_pod_fits_its_config(path, tmp_path):
    manifest = Manifest(path)
    (tmp_path / "config.yaml").write_text(manifest.files["config.yaml"])
    validated = run_evalcol("validate", "--config", tmp_path / "config.yaml")
    assert (validated.returncode, validated.stderr) == (0, "")

    config, resources = manifest.config, manifest.evalcol["resources"]
    assert resources["requests"]["memory"] == resources["limits"]["memory"]
    assert mebibytes(resources["limits"]["memory"]) == config["limits"]["memory_mib"] * 1.25
    directory, size = manifest.journal_volume()
    assert directory == config["storage"]["directory"]
    assert mebibytes(size) >= config["storage"]["max_size_mib"] * 1.25
    for_application = 30 if manifest.is_sidecar else 0
    drain = for_application + seconds(config["shutdown_timeout"])
    assert manifest.pod["terminationGracePeriodSeconds"] > drain
    version = subprocess.check_output([EVALCOL, "--version"], text=True).split()[1]
    assert manifest.evalcol["image"] == f"evalcol:{version}"
    if manifest.service:
        assert manifest.workload["serviceName"] == manifest.service["metadata"]["name"]
        spec = manifest.service["spec"]
        assert spec["selector"] == manifest.workload["selector"]["matchLabels"]
        # A headless Service translates no ports.
        assert {port["targetPort"]: port["port"] for port in spec["ports"]} == manifest.ports


def start_in_pod(manifest, container):
    """Starts evalcol as the manifest says, and waits until each probe passes at the Pod's address."""
    container.install_image()
    for name, text in manifest.files.items():
        container.write(f"{manifest.config_directory}/{name}", text)
    container.start(manifest.evalcol["args"])
    probes = [it["httpGet"] for key, it in manifest.evalcol.items() if key.endswith("Probe")]
    urls = [f"http://{HOSTS['evalcol']}:{manifest.ports[it['port']]}{it['path']}" for it in probes]
    assert len(urls) >= 2
    wait_for(lambda: container.is_healthy() and all(map(get, urls)), "the probes to pass")
    return container


def test_the_sidecar_delivers_what_it_holds_when_the_pod_stops(new_container, backend):
    manifest = Manifest(DOCKER / "kubernetes/sidecar.yaml")
    evalcol = start_in_pod(manifest, new_container("sidecar", {"otel-collector": HOSTS["jaeger"]}))
    application = new_container("app").install_image().start(manifest.pod["containers"][0]["args"])
    has_spans = re.compile(r"^evalcol_spans_received_total\S* [1-9]", re.M)
    wait_for(lambda: has_spans.search(get("http://localhost:9464/metrics") or ""), "a span")
    application.stop()
    evalcol.stop()
    assert "eval.fast.score" in wait_for(backend.scored_roots, "scores to be written")[0]


def test_the_gateway_listens_on_the_ports_of_its_service(new_container):
    manifest = Manifest(DOCKER / "kubernetes/gateway.yaml")
    evalcol = start_in_pod(manifest, new_container("gateway"))
    listening = re.findall(r"address=0\.0\.0\.0:(\d+)", evalcol.log())
    assert sorted(map(int, listening)) == sorted(manifest.ports.values())
    evalcol.stop()
