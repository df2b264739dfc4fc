"""The log-in of docs/deployment.md: its nginx settings, without TLS, on the loopback address."""

import os
import re
import socket
import subprocess
from contextlib import contextmanager

import yaml

from tests.support.needs import ROOT, program
from tests.support.server import eventually, free_port


def documented(language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / "docs/deployment.md").read_text(), re.S)[
        1
    ]


def login_settings():
    return yaml.safe_load(documented("yaml"))


def write_login_settings(home):
    settings = yaml.safe_load((ROOT / "hvti_assets/cli/dagster.yaml").read_text())
    del settings["run_queue"]
    home.mkdir()
    (home / "dagster.yaml").write_text(yaml.safe_dump(settings | login_settings()))


@contextmanager
def behind_nginx(server, folder, username, password):
    nginx, port = program("nginx", os.pathsep.join([*os.get_exec_path(), "/usr/sbin"])), free_port()
    folder.mkdir()
    (folder / "users").write_text(f"{username}:{{PLAIN}}{password}\n")
    site = re.sub(r" *ssl_certificate.*\n", "", documented("nginx"))
    for old, new in {
        "443 ssl": f"127.0.0.1:{port}",
        "http://127.0.0.1:3000": server.url,
        "/etc/nginx/hvti.htpasswd": str(folder / "users"),
    }.items():
        assert old in site
        site = site.replace(old, new)
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    scratch = "".join(f"{kind}_temp_path {folder / kind};\n" for kind in kinds)
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {folder / 'pid'}; error_log stderr; events {{}}\n"
        f"http {{\naccess_log off;\n{scratch}{site}}}\n"
    )

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0 or process.poll() is not None

    with subprocess.Popen([nginx, "-c", folder / "nginx.conf"]) as process:
        try:
            eventually(is_listening, True)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()
