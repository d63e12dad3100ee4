"""A real Kubernetes API server on loopback. It has no node, so it checks objects and runs none."""

import json
import secrets
import ssl
import subprocess
import urllib.error
import urllib.request

from harness import DEADLINE_SECONDS, PEERS, Server, wait_for

TOOLS = PEERS / "deployment/bin"
NAMESPACE = "restricted"


class Etcd(Server):
    PORTS = ("client", "peer")
    CONFIG_FLAG = "--config-file"

    def start(self):
        client, peer = (f"http://{self.address[name]}" for name in self.PORTS)
        config = {
            "listen-client-urls": client,
            "advertise-client-urls": client,
            "listen-peer-urls": peer,
            "initial-advertise-peer-urls": peer,
            "initial-cluster": f"default={peer}",
        }
        self._launch([TOOLS / "etcd"], config)
        return self


class ApiServer(Server):
    """Has one namespace, which is held to the `restricted` Pod Security Standard."""

    PORTS = ("api",)
    CONFIG_FLAG = "--authentication-config"

    def start(self, etcd):
        self.token = secrets.token_hex()
        (self.directory / "tokens").write_text(f"{self.token},test,test,system:masters\n")
        make_key = ["openssl", "ecparam", "-genkey", "-name", "prime256v1", "-noout", "-out", "key"]
        subprocess.run(make_key, cwd=self.directory, check=True)
        host, port = self.address["api"].split(":")
        flags = {
            "etcd-servers": f"http://{etcd.address['client']}",
            "bind-address": host,
            "advertise-address": host,
            "secure-port": port,
            "endpoint-reconciler-type": "none",
            "cert-dir": ".",
            "token-auth-file": "tokens",
            "service-account-issuer": "test",
            "service-account-key-file": "key",
            "service-account-signing-key-file": "key",
        }
        self._launch(
            [TOOLS / "kube-apiserver", *(f"--{name}={value}" for name, value in flags.items())],
            {"apiVersion": "apiserver.config.k8s.io/v1", "kind": "AuthenticationConfiguration"},
        )
        wait_for(lambda: self._ask("/readyz")[0] == 200, "the API server to be ready")
        labels = {"pod-security.kubernetes.io/warn": "restricted"}
        namespace = {"metadata": {"name": NAMESPACE, "labels": labels}}
        assert self._ask("/api/v1/namespaces", namespace)[0] == 201
        return self

    def _ask(self, path, document=None):
        request = urllib.request.Request(
            f"https://{self.address['api']}{path}",
            document and json.dumps(document).encode(),
            {"authorization": f"Bearer {self.token}", "content-type": "application/json"},
        )
        trust = ssl.create_default_context(cafile=self.directory / "apiserver.crt")
        try:
            answer = urllib.request.urlopen(request, timeout=DEADLINE_SECONDS, context=trust)
        except urllib.error.HTTPError as refusal:
            answer = refusal
        with answer:
            return answer.status, answer.headers.get_all("warning", []), answer.read()

    def objections(self, document):
        """The errors and warnings of `kubectl create --dry-run=server --validate=strict`."""
        group = "/api/v1" if document["apiVersion"] == "v1" else f"/apis/{document['apiVersion']}"
        path = f"{group}/namespaces/{NAMESPACE}/{document['kind'].lower()}s"
        status, warnings, body = self._ask(f"{path}?dryRun=All&fieldValidation=Strict", document)
        return warnings + ([] if status == 201 else [body.decode()])
