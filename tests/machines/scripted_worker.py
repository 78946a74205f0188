"""A worker that does nothing, and answers each kind of request as the file in its first argument says.

An answer is a head, a head with its data, or bytes to send as they are. A list has one for each such request.
"""

import json
import pickle
import struct
import sys
from pathlib import Path

script = pickle.loads(Path(sys.argv[1]).read_bytes())
incoming, outgoing = sys.stdin.buffer, sys.stdout.buffer
outgoing.write(script["greeting"])
outgoing.flush()
while sizes := incoming.read(8):
    head_size, data_size = struct.unpack(">II", sizes)
    request = json.loads(incoming.read(head_size))
    incoming.read(data_size)
    if "id" not in request:
        continue
    answer = script.get(request["kind"], {})
    answer = answer.pop(0) if isinstance(answer, list) else answer
    if not isinstance(answer, bytes):
        fields, data = answer if isinstance(answer, tuple) else (answer, b"")
        head = json.dumps({**fields, "reply_to": request["id"], "workspace": request["workspace"]}).encode()
        answer = struct.pack(">II", len(head), len(data)) + head + data
    outgoing.write(answer)
    outgoing.flush()
