"""supervisord copying a command's output to a file, unchecked and unsynced: peer_supervisord.py IN OUT.

It never exits by itself, so it is killed the moment that the copy is whole.
"""

import subprocess
import sys
import time
from pathlib import Path

source, target = map(Path, sys.argv[1:])
settings = target.with_suffix(".conf")
settings.write_text(f"""
[supervisord]
nodaemon = true
logfile = /dev/null
logfile_maxbytes = 0
pidfile = {target}.pid

[program:copy]
command = cat {source}
startsecs = 0
autorestart = false
stdout_logfile = {target}
stdout_logfile_maxbytes = 0
stderr_logfile = NONE
""")
with subprocess.Popen(["supervisord", "--configuration", settings]) as supervisord:
    while not target.exists() or target.stat().st_size < source.stat().st_size:
        if supervisord.poll() is not None:
            sys.exit("supervisord has failed")
        time.sleep(0.005)
    supervisord.kill()
