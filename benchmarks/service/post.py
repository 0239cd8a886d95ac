"""Post a file in batches of 1,000 lines, each answer awaited: post.py FILE PORT TOKEN CONNECTIONS ROUNDS"""

import sys
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from itertools import islice
from pathlib import Path

path, port, token, connections, rounds = sys.argv[1:]
with Path(path).open("rb") as file:
    batches = list(iter(lambda: b"".join(islice(file, 1000)), b"")) * int(rounds)


def post(share):
    connection = HTTPConnection("127.0.0.1", int(port))
    for batch in share:
        connection.request("POST", "/api/records/events", batch, {"Authorization": f"Bearer {token}"})
        answer = connection.getresponse()
        if (said := answer.read()) and answer.status != 200:
            raise RuntimeError(said)


with ThreadPoolExecutor(count := int(connections)) as threads:
    list(threads.map(post, [batches[number::count] for number in range(count)]))
