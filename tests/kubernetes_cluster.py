"""A real kube-apiserver and etcd on free loopback ports. Pods run only under tests/standins/kubelet.py."""

import json
import secrets
import shutil
import ssl
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import pytest
import yaml

from tests.daemons import daemon
from tests.support import ROOT, free_port, program, wait_until

MANIFESTS = ROOT / "deploy" / "kubernetes"


class Cluster:
    """An administrator's view of the API server."""

    def __init__(self, folder, url, token):
        self.folder, self.url, self.token = folder, url, token
        self.authority = folder / "apiserver.crt"

    def client(self):
        return httpx.Client(
            base_url=self.url,
            verify=ssl.create_default_context(cafile=self.authority),
            headers={"Authorization": f"Bearer {self.token}"},
            trust_env=False,
            timeout=30,
        )

    def call(self, method, path, body=None, **query):
        headers = {"Content-Type": "application/merge-patch+json"} if method == "PATCH" else {}
        with self.client() as client:
            response = client.request(method, path, json=body, params=query, headers=headers)
        assert response.is_success, response.text
        return response

    def create(self, manifest, namespace=None):
        """Returns the server's warnings. An unknown field is an error."""
        group = "api/v1" if manifest["apiVersion"] == "v1" else f"apis/{manifest['apiVersion']}"
        namespace = namespace or manifest["metadata"].get("namespace")
        scope = f"namespaces/{namespace}/" if namespace else ""
        path = f"{group}/{scope}{manifest['kind'].lower()}s"
        return self.call("POST", path, manifest, fieldValidation="Strict").headers.get_list("Warning")

    def install(self, namespace, files=("rights.yaml",)):
        """Create the shipped manifests under another namespace's name. Returns the server's warnings."""
        warnings = []
        for file in files:
            text = (MANIFESTS / file).read_text().replace("namespace: slotwise", f"namespace: {namespace}")
            for manifest in yaml.safe_load_all(text):
                if manifest["kind"] == "Namespace":
                    manifest["metadata"]["name"] = namespace
                warnings += self.create(manifest)
        return warnings

    def token_of(self, namespace, account="slotwise"):
        request = {"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": {}}
        path = f"api/v1/namespaces/{namespace}/serviceaccounts/{account}/token"
        return self.call("POST", path, request).json()["status"]["token"]

    def new_namespace(self):
        """A namespace with the shipped rights, and a kubeconfig that has those rights alone."""
        namespace = f"test-{secrets.token_hex(4)}"
        self.install(namespace)
        token = self.token_of(namespace)
        with self.client() as client:
            client.headers["Authorization"] = f"Bearer {token}"
            wait_until(lambda: client.get(f"api/v1/namespaces/{namespace}/pods").is_success, "the Role")
        return namespace, self.kubeconfig(namespace, {"token": token})

    def kubeconfig(self, namespace, user, url=None):
        cluster = {"server": url or self.url, "certificate-authority": str(self.authority)}
        context = {"cluster": "test", "user": "test", "namespace": namespace}
        path = self.folder / f"kubeconfig-{secrets.token_hex(4)}"
        parts = {"cluster": cluster, "user": user, "context": context}
        lists = {f"{kind}s": [{"name": "test", kind: part}] for kind, part in parts.items()}
        path.write_text(json.dumps({"current-context": "test", **lists}))
        return path

    def is_ready(self):
        try:
            with self.client() as client:
                return client.get("readyz").is_success
        except (OSError, httpx.HTTPError):
            return False


@contextmanager
def kubernetes_cluster():
    etcd, apiserver, openssl = _tool("etcd"), _tool("kube-apiserver"), program("openssl")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slotwise-kubernetes-")))
        store, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        port = free_port()
        cluster = Cluster(folder, f"https://127.0.0.1:{port}", secrets.token_hex(16))
        (folder / "tokens.csv").write_text(f"{cluster.token},admin,1,system:masters\n")
        subprocess.run(
            [openssl, "genrsa", "-out", folder / "sa.key", "2048"], check=True, capture_output=True
        )
        etcd_options = [
            f"--listen-client-urls={store}",
            f"--advertise-client-urls={store}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
        ]
        server_options = [
            f"--etcd-servers={store}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={port}",
            "--endpoint-reconciler-type=none",
            "--cert-dir=.",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--service-account-key-file=sa.key",
            "--service-account-signing-key-file=sa.key",
            f"--service-account-issuer={cluster.url}",
            "--service-cluster-ip-range=10.0.0.0/24",
            "--disable-admission-plugins=ServiceAccount",
            "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
        ]
        stack.enter_context(daemon([etcd, *etcd_options], folder))
        stack.enter_context(daemon([apiserver, *server_options], folder))
        wait_until(cluster.is_ready, "the API server", timeout=180)
        yield cluster


def _tool(name):
    found = shutil.which(name) or shutil.which(name, path=ROOT / ".tools" / "bin")
    return found or pytest.skip(f"needs the program {name}, on PATH or in .tools/bin")
