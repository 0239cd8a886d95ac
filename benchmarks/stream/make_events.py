"""Seeded web-access events in three forms. The even ones are about 227 bytes each."""

import json
import random
import time
from collections.abc import Iterator
from pathlib import Path

AGENTS = [
    "Mozilla/5.0 (X11; Linux x86_64; rv:121.0) Gecko/20100101 Firefox/121.0",
    "Mozilla/5.0 (Macintosh; Intel Mac OS X 14_2) AppleWebKit/605.1.15 Safari/605.1.15",
    "curl/8.4.0 (aarch64-unknown-linux-gnu)",
]
CITIES = ["Lyon", "Leeds", "Austin", "Osaka", "Perth", "Lagos", "Zürich", "São Paulo", "東京", "Київ"]

encode = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False).encode


def events(count: int) -> Iterator[dict]:
    rng = random.Random(1)
    networks = [f"{rng.randint(1, 223)}.{rng.randint(0, 255)}.{rng.randint(0, 255)}" for _ in range(10_000)]
    for i in range(count):
        yield {
            "ts": 1_700_000_000_000 + i * 3,
            "ip": f"{rng.choice(networks)}.{rng.randint(1, 254)}",
            "method": rng.choice(["GET", "GET", "POST", "PUT"]),
            "path": f"/api/v1/items/{rng.randrange(100_000)}",
            "status": rng.choice([200, 200, 200, 200, 200, 301, 404, 500]),
            "bytes": rng.randrange(50_000),
            "user": f"user{rng.randrange(5_000)}",
            "host": "www.example.com",
            "ua": rng.choice(AGENTS),
        }


def even(count: int) -> Iterator[str]:
    return map(encode, events(count))


def uneven(count: int) -> Iterator[str]:
    """Fields come and go and change places, and some hold objects, arrays, escapes or text beyond ASCII."""
    rng = random.Random(2)
    for event in events(count):
        if rng.random() < 0.3:
            del event[rng.choice(["user", "host", "ua", "bytes"])]
        if rng.random() < 0.4:
            event["geo"] = {"city": rng.choice(CITIES), "at": [rng.randrange(-900, 900) / 10 + 0.25, 8.5]}
        if rng.random() < 0.2:
            event["tags"] = rng.sample(["cdn", "bot", "beta", "mobile", "retry"], rng.randint(0, 3))
        if rng.random() < 0.1:
            event["error"] = {"text": 'upstream said "no"\n', "retry": {"after": rng.randrange(60), "by": None}}
        fields = list(event.items())
        if rng.random() < 0.2:
            rng.shuffle(fields)
        yield encode(dict(fields))


def access_log(count: int) -> Iterator[str]:
    for e in events(count):
        stamp = time.strftime("%d/%b/%Y:%H:%M:%S +0000", time.gmtime(e["ts"] // 1000))
        request = f'"{e["method"]} {e["path"]} HTTP/1.1" {e["status"]} {e["bytes"]}'
        yield f'{e["ip"]} - {e["user"]} [{stamp}] {request} "https://{e["host"]}/" "{e["ua"]}"'


def write(lines: Iterator[str], path: Path) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(f"{line}\n" for line in lines)
