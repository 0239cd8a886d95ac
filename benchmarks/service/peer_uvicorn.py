"""The least that durable ingest can do: append the body to a file and sync it. peer_uvicorn.py FILE PORT"""

import os
import sys

import uvicorn

descriptor = os.open(sys.argv[1], os.O_WRONLY | os.O_CREAT | os.O_APPEND)


async def app(scope, receive, send):
    pieces, has_more = [], True
    while has_more:
        message = await receive()
        pieces.append(message.get("body", b""))
        has_more = message.get("more_body")
    os.write(descriptor, b"".join(pieces))
    os.fsync(descriptor)
    await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"0")]})
    await send({"type": "http.response.body"})


uvicorn.run(app, port=int(sys.argv[2]), lifespan="off", access_log=False, log_level="warning")
