"""No one else gets in. Every request here goes to a server that the test has started."""

import http.client
import re
from pathlib import Path

import pytest
from page_helpers import Tab, make_photos, serving, until

from fsscli.page import server as page_server
from fsscli.page.guards import MAX_REQUEST_BYTES
from fsscli.page.routes import STATIC


@pytest.fixture(scope="module")
def server(tmp_path_factory, fusion_run):
    home = tmp_path_factory.mktemp("guards")
    (home / "private.png").write_text("private")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FSS_CLICK_WEIGHTS", "random")
        with serving(fusion_run, inputs=[make_photos(2, home / "photos")], out=home / "out") as running:
            yield running


def ask(server, path, method="GET", body=None, **headers):
    """The path goes as it is written. SECRET stands for the secret."""
    connection = http.client.HTTPConnection("127.0.0.1", server.port)
    connection.request(method, path.replace("SECRET", server.address.split("/")[3]), body, headers)
    answer = connection.getresponse()
    answer.text = answer.read().decode(errors="replace")
    connection.close()
    return answer


def test_it_listens_on_loopback_only():
    with page_server.listen(0) as listener:
        assert listener.getsockname()[0] == "127.0.0.1"


@pytest.mark.parametrize("path", ["/", "/api/images", "/static/main.js", "/SECRETx/", "//SECRET/", "/%C3%A9/", "/None"])
def test_nothing_is_served_without_the_secret(server, path):
    answer = ask(server, path)
    assert answer.status == 403
    assert server.address.split("/")[3] not in answer.text


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:9", 200),
        ("127.0.0.1", 200),
        ("[::1]:80", 200),
        ("localhost.test", 403),
        ("a.test:80", 403),
        ("", 403),
    ],
)
def test_only_loopback_names_count_as_the_host_but_a_tunnel_may_change_the_port(server, host, status):
    assert ask(server, "/SECRET/api/images", Host=host).status == status


@pytest.mark.parametrize("origin", [None, "null", "http://a.test", "http://127.0.0.1:1"])
def test_only_the_page_itself_may_change_anything(server, origin):
    headers = {"Origin": origin} if origin else {}
    assert ask(server, "/SECRET/api/classes/add", "POST", '{"name": "x"}', **headers).status == 403
    assert ask(server, "/SECRET/api/images", **headers).status == (403 if origin else 200)
    assert ask(server, "/SECRET/api/jobs/rest").status == 405
    assert Tab(server.address).report["classes"] == []


@pytest.mark.parametrize("length", [{"Content-Length": MAX_REQUEST_BYTES + 1}, {"Transfer-Encoding": "chunked"}])
def test_a_large_request_is_refused_before_it_is_read(server, length):
    origin = f"http://127.0.0.1:{server.port}"
    assert ask(server, "/SECRET/api/next", "POST", Origin=origin, **length).status == 413


@pytest.mark.parametrize(
    "path",
    [
        "static/../server.py",
        "static/%2e%2e/server.py",
        "../private.png",
        "api/images/2/thumbnail",
        "api/images/-1/thumbnail",
        "api/images/..%2Fprivate.png/thumbnail",
    ],
)
def test_only_the_folders_own_images_are_served(server, path):
    assert ask(server, f"/SECRET/{path}").status == 404


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("next", "{"),
        ("next", "[" * 50_000),
        ("classes/add", '{"name": "%s"}' % ("x" * 101)),
        ("classes/add", '{"name": "_background_"}'),
        ("classes/remove", '{"name": "none such"}'),
        ("jobs/export", '{"formats": ["../x"]}'),
        ("images/0/photo", '{"brightness": NaN}'),
        ("images/0/photo", '{"window": {"left": 0, "top": 0, "right": 99999, "bottom": 9, "step": 1}}'),
        ("images/0/photo", '{"window": {"left": 0, "top": 0, "right": 9, "bottom": 9, "step": 0}}'),
    ],
    ids=range(9),
)
def test_a_bad_request_gets_one_sentence(server, path, body):
    answer = Tab(server.address).http.post(path, content=body)
    assert answer.status_code == 400
    assert answer.headers["content-type"].startswith("text/plain")
    assert "\n" not in answer.text


def test_the_browser_is_started_with_an_address_that_works_once(server, monkeypatch):
    opened = []
    monkeypatch.setenv("DISPLAY", ":0")
    monkeypatch.setattr(page_server.webbrowser, "open", opened.append)
    server.open_browser()
    ticket = "/" + until(lambda: opened)[0].split("/")[3]
    assert ticket not in server.address
    assert server.address.endswith(ask(server, ticket).getheader("Location"))
    assert ask(server, ticket).status == 403


def test_the_page_loads_nothing_from_elsewhere_and_writes_no_html(server):
    policy = ask(server, "/SECRET/").getheader("Content-Security-Policy")
    assert "default-src 'self';" in policy
    assert "frame-ancestors 'none'" in policy
    for path in Path(STATIC).iterdir():
        assert ask(server, f"/SECRET/static/{path.name}").status == 200
        assert not re.search(r"https?://(?!www.w3.org/2000/svg)|innerHTML|AdjacentHTML", path.read_text("utf-8"))
