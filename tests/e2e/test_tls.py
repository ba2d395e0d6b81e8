"""When the service speaks TLS, and the shipped Kubernetes settings on a network of the test's own."""

import re
import sys
from contextlib import closing

import pytest
import yaml

from slotwise.config.settings import ControllerSettings
from slotwise.model.errors import InputError
from slotwise.model.ownership import READ_TOKEN_FILE, Owner
from slotwise.service.certificates import AUTHORITY_FILE
from slotwise.service.listener import listen, listen_aside
from slotwise.store.database import Store
from tests.e2e.test_automatic_url import agent
from tests.hosts import ADDRESSES, hosts
from tests.support import ROOT, free_port

FAR = '\n[pools.far]\nmode = "observe"  # Its workers are started by hand.\n'
GET = """
import ssl, sys
from urllib import request
url, authority, token = sys.argv[1:]
trust = ssl.create_default_context(cafile=authority) if authority else ssl._create_unverified_context()
opener = request.build_opener(request.ProxyHandler({}), request.HTTPSHandler(context=trust))
opener.open(request.Request(url, headers={"Authorization": f"Bearer {token}"}))
"""


def answers(host, url, authority="", token=""):
    """With no authority it checks no certificate, as a kubelet's probe does."""
    return host.start("-c", GET, url, authority, token, program=sys.executable).wait(60) == 0


def test_the_shipped_manifests_serve_agents_probes_a_scrape_and_status_over_tls_only(project):
    settings, *_, deployment = yaml.safe_load_all((ROOT / "deploy/kubernetes/controller.yaml").read_text())
    [container] = deployment["spec"]["template"]["spec"]["containers"]
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    project.configure(settings["data"]["slotwise.toml"].partition("[pools.")[0] + FAR)
    authority = project.state / AUTHORITY_FILE
    with hosts(project) as (pod, _, node):
        with (project / "hosts").open("a") as names:
            names.write(f"{ADDRESSES['login1']} slotwise.slotwise.svc\n")
        pod.serve()
        assert "Connected" in agent(node, project.state, authority.read_text()).log()
        assert "far" in pod.slotwise("status")
        for probe in (container[f"{name}Probe"]["httpGet"] for name in ("startup", "liveness", "readiness")):
            address = f"{ADDRESSES['login1']}:{ports[probe['port']]}{probe['path']}"
            assert answers(node, f"{probe.get('scheme', 'HTTP').lower()}://{address}")
        assert not answers(node, f"http://{address}")
        token = (project.state / READ_TOKEN_FILE).read_text().strip()
        assert answers(node, f"{Owner.read(project.state).url}/metrics", authority, token)


@pytest.mark.parametrize(
    ("controller", "scheme"), [('listen = "0.0.0.0:0"', "https"), ('url = "auto", tls = false', "http")]
)
def test_another_host_is_served_over_tls_unless_that_is_turned_off(project, controller, scheme):
    project.configure(f"controller = {{ {controller} }}{FAR}")
    with hosts(project) as (login1, login2, _):
        login1.serve()
        assert re.fullmatch(rf"{scheme}://login1:\d+", Owner.read(project.state).url)
        assert "far" in login2.slotwise("status")


def test_a_loopback_listener_leaves_tls_to_the_proxy_before_it(tmp_path):
    with closing(Store.open(tmp_path)) as store:
        listener = listen(ControllerSettings(url="https://proxy.example/"), store)
    listener.socket.close()
    assert (listener.url, listener.tls, listener.authority) == ("https://proxy.example", None, "")


@pytest.mark.parametrize(("tls", "scheme"), [(True, "https"), (False, "http")])
def test_a_copy_on_a_port_of_its_own_keeps_the_choice_of_tls_and_leaves_the_url(tmp_path, tls, scheme):
    settings = ControllerSettings(listen=f"127.0.0.1:{free_port()}", url="https://head.example", tls=tls)
    with closing(Store.open(tmp_path)) as store:
        listener = listen_aside(settings, store)
    listener.socket.close()
    assert (listener.local_url, listener.url) == (f"{scheme}://{settings.listen}", "")


def test_a_url_that_no_certificate_can_cover_is_refused(tmp_path):
    with closing(Store.open(tmp_path)) as store, pytest.raises(InputError, match=r"head\.\.example"):
        listen(ControllerSettings(url="https://head..example", tls=True), store)
