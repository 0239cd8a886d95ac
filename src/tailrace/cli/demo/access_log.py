"""A made-up web server's log, in which someone guesses passwords for a few minutes."""

import random
from datetime import UTC, date, datetime, time, timedelta

_NETWORKS = {"192.0.2": 5, "198.51.100": 10, "203.0.113": 3, "10.0.0": 1}
_PATHS = ["/", "/login", "/search", "/cart", "/items/17", "/items/42", "/static/site.css"]
_STATUSES = {200: 90, 304: 5, 404: 3, 401: 1, 500: 1}
_GUESSER = "203.0.113.66"


def access_log(first_day: date, days: int, requests: int) -> str:
    rng, start = random.Random(1), datetime.combine(first_day, time(), UTC)
    networks = rng.choices(list(_NETWORKS), list(_NETWORKS.values()), k=requests)
    statuses = rng.choices(list(_STATUSES), list(_STATUSES.values()), k=requests)
    visits = [
        (start + timedelta(days=rng.uniform(0, days)), f"{network}.{rng.randint(1, 60)}", rng.choice(_PATHS), status)
        for network, status in zip(networks, statuses, strict=True)
    ]
    attack = start + timedelta(days=days - 1, hours=3, minutes=12)
    visits += [(attack + timedelta(seconds=2 * guess), _GUESSER, "/login", 401) for guess in range(120)]
    lines = [
        f'{ip} - - [{moment:%d/%b/%Y:%H:%M:%S %z}] "GET {path} HTTP/1.1" {status} {rng.randint(200, 40_000)}\n'
        for moment, ip, path, status in sorted(visits)
    ]
    lines.insert(requests // 2, "logrotate: reopening log files\n")
    return "".join(lines)
