"""Has the real programs write samples/: python -m tests.stream.parsers.write_samples

It needs Debian's apache2-bin, nginx, rsyslog and systemd-journal-remote. `ROOT=folder` finds them unpacked there.
Each program logs one known request or message in each of its stock formats, so one expectation fits all the lines.
"""

import os
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support import eventually, free_port

SAMPLES = Path(__file__).with_name("samples")
AGENT, REFERRER, TARGET, USER = 'Zoë "the" \\ bot', "http://example.com/?q=1", "/a%20b?x=1", "ann lee"
MESSAGE = "connect from x[192.0.2.7]: 250 ok"
_ROOT = Path(os.environ.get("ROOT", "/"))
_COMBINED = r"%h %l %u %t \"%r\" %>s %O \"%{Referer}i\" \"%{User-Agent}i\""
_RSYSLOG_TEMPLATES = (
    *("TraditionalFileFormat", "FileFormat", "SysklogdFileFormat", "SyslogProtocol23Format"),
    *("TraditionalForwardFormat", "ForwardFormat"),
)
_JOURNAL_FORMATS = ("short", "short-precise", "short-iso", "short-iso-precise", "short-full", "short-unix")


@contextmanager
def server(command, config, folder, port):
    def is_listening():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    (folder / "config").write_text(config)
    process = subprocess.Popen([_ROOT / command[0], *command[1:], folder / "config"], start_new_session=True)
    try:
        eventually(is_listening)
        yield
    finally:
        process.terminate()
        process.wait()


def request(port):
    headers = f"Host: www.example.com\r\nUser-Agent: {AGENT}\r\nReferer: {REFERRER}\r\nX-Forwarded-For: 192.0.2.7\r\n"
    with socket.create_connection(("127.0.0.1", port)) as connection:
        login = "Authorization: Basic YW5uIGxlZTp4\r\n"
        connection.sendall(f"GET {TARGET} HTTP/1.1\r\n{headers}{login}Connection: close\r\n\r\n".encode())
        connection.makefile("rb").read()


def apache(folder, port):
    modules = ("mpm_event", "authz_core", "authn_core", "authn_file", "auth_basic", "authz_user")
    formats = (_COMBINED, f"%v:%p {_COMBINED}", f"{_COMBINED} %I %O", _COMBINED.partition(r" \"%{Ref")[0])
    config = [
        *(f"LoadModule {name}_module {_ROOT}/usr/lib/apache2/modules/mod_{name}.so" for name in modules),
        f"ServerName www.example.com\nListen 127.0.0.1:{port}\nPidFile {folder}/pid\nDocumentRoot /srv",
        f"User www-data\nGroup www-data\nErrorLog {folder}/error",
        "<Location />\nAuthType Basic\nAuthName a\nAuthUserFile /dev/null\nRequire valid-user\n</Location>",
        *(f'CustomLog {folder}/access "{format}"' for format in formats),
    ]
    with server(["usr/sbin/apache2", "-DFOREGROUND", "-f"], "\n".join(config), folder, port):
        request(port)
        eventually(lambda: (folder / "access").read_text().count(TARGET) == len(formats))


def nginx(folder, port):
    temporary = " ".join(f"{kind}_temp_path {folder};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    config = f"""
        daemon off; pid {folder}/pid; error_log {folder}/error notice; events {{}}
        http {{
            log_format main '$remote_addr - $remote_user [$time_local] "$request" $status $body_bytes_sent '
                '"$http_referer" "$http_user_agent" "$http_x_forwarded_for"';
            access_log {folder}/access; access_log {folder}/access main; {temporary}
            server {{ listen 127.0.0.1:{port}; auth_basic a; auth_basic_user_file /dev/null; }}
        }}"""
    with server(["usr/sbin/nginx", "-e", "stderr", "-c"], config, folder, port):
        request(port)


def rsyslog(folder, port):
    config = [
        f'module(load="imtcp") input(type="imtcp" address="127.0.0.1" port="{port}")',
        *(f'if $hostname == "mail1" then {folder}/{name};RSYSLOG_{name}' for name in _RSYSLOG_TEMPLATES),
    ]
    command = ["usr/sbin/rsyslogd", "-n", "-iNONE", f"-M{_ROOT}/usr/lib/{os.uname().machine}-linux-gnu/rsyslog", "-f"]
    with server(command, "\n".join([*config, ""]), folder, port):
        with socket.create_connection(("127.0.0.1", port)) as connection:
            connection.sendall(f"<22>1 2023-11-01T10:00:00Z mail1 postfix/smtpd 411 - - {MESSAGE}\n".encode())
        eventually((folder / _RSYSLOG_TEMPLATES[-1]).exists)
    return "".join((folder / name).read_text().rstrip() + "\n" for name in _RSYSLOG_TEMPLATES)


def journald(folder, _port):
    entry = f"__REALTIME_TIMESTAMP=1698832800000000\n__MONOTONIC_TIMESTAMP=1\n_BOOT_ID={'1' * 32}\n_HOSTNAME=mail1\n"
    entry += f"SYSLOG_IDENTIFIER=postfix/smtpd\n_PID=411\nMESSAGE={MESSAGE}\n\n"
    journal = folder / "a.journal"
    subprocess.run([_ROOT / "lib/systemd/systemd-journal-remote", "-o", journal, "-"], input=entry, text=True)
    command = [_ROOT / "bin/journalctl", "--utc", "--file", journal, "--output"]
    return "".join(subprocess.check_output([*command, format], text=True) for format in _JOURNAL_FORMATS)


if __name__ == "__main__":
    for program in (apache, nginx, rsyslog, journald):
        with tempfile.TemporaryDirectory() as scratch:
            if lines := program(Path(scratch), free_port()):
                (SAMPLES / f"{program.__name__}.log").write_text(lines)
                continue
            for log in ("access", "error"):
                # The other lines tell of this machine, such as the command line.
                kept = [line for line in Path(scratch, log).read_text().splitlines(True) if USER in line]
                (SAMPLES / f"{program.__name__}-{log}.log").write_text("".join(kept))
