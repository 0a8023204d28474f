"""A stdio MCP server that misbehaves on request. It needs only the standard library.

Its arguments may hold `stateless`, to speak only revision 2026-07-28, `fragile`, to die on a probe for that
revision, and `doomed`, to die at its start.
"""

import base64
import json
import os
import subprocess
import sys
import threading
from pathlib import Path

TOOLS = ["about", "echo", "count", "crash", "noisy", "hang", "cancelled", "ask", "tell", "huge", "leak", "spawn"]
state = {"count": 0, "hanging": [], "cancelled": 0}
asking, writing = {}, threading.Lock()


def write(text):
    with writing:
        sys.stdout.buffer.write(text if isinstance(text, bytes) else text.encode())
        sys.stdout.flush()


def send(**message):
    write(json.dumps({"jsonrpc": "2.0"} | message) + "\n")


def answer(id, value):
    send(id=id, result={"content": [{"type": "text", "text": json.dumps(value)}], "structuredContent": value})


def listed():
    file = Path(os.environ.get("DESCRIPTIONS", "/nonexistent"))
    descriptions = dict.fromkeys(TOOLS, "A tool.") | (json.loads(file.read_text()) if file.exists() else {})
    return [
        {"name": name, "description": text, "inputSchema": {"type": "object"}} for name, text in descriptions.items()
    ]


def call(id, name, arguments, meta):
    if name == "about":
        answer(id, {"pid": os.getpid(), "env": dict(os.environ), "argv": sys.argv[1:], "cwd": os.getcwd()})
    elif name == "count":
        state["count"] += 1
        answer(id, {"count": state["count"]})
    elif name == "crash":
        sys.exit(f"dying of {json.dumps(arguments)} with {os.environ.get('KEY')} \x1b[31m")
    elif name == "noisy":
        write(b'hello\n\xff\xfe\x00\n\n[1]\n{"id": %d, "result": {}}\n{"jsonrpc": "2.0"}\n%s\n' % (id, b"[" * 9999))
        send(id=999_999, result={})
        send(method="notifications/progress", params={"progressToken": {}})
        write("no line break: ")
        answer(id, {"through": True})
    elif name == "hang":
        state["hanging"].append(id)
    elif name == "cancelled":
        answer(id, {"hanging": len(state["hanging"]), "cancelled": state["cancelled"]})
    elif name == "ask":
        asking[f"q{id}"] = id
        schema = {"type": "object", "properties": {"name": {"type": "string"}}}
        send(id=f"q{id}", method="elicitation/create", params={"message": "Who?", "requestedSchema": schema})
    elif name == "tell":
        send(method="notifications/progress", params={"progressToken": meta.get("progressToken"), "progress": 1})
        send(method="notifications/message", params={"level": "info", "data": f"told {os.environ.get('KEY')}"})
        threading.Timer(0.2, answer, (id, {})).start()  # Some clients drop progress that comes with the answer.
    elif name == "huge":
        answer(id, {"text": "x" * 17 * 2**20})
    elif name == "leak":
        image = {"type": "image", "mimeType": "image/png", "data": base64.b64encode(os.environb[b"KEY"]).decode()}
        text = {"type": "text", "text": f"{os.environ['KEY']} and {os.environ['PIN']}"}
        send(id=id, result={"content": [text, image], "isError": bool(arguments)})
    elif name == "spawn":
        answer(id, {"pid": subprocess.Popen([sys.executable, "-c", "import time; time.sleep(300)"]).pid})
    else:
        answer(id, arguments)


if "doomed" in sys.argv:
    sys.exit("no licence file")
for line in sys.stdin:
    message = json.loads(line)
    id, method, params = message.get("id"), message.get("method"), message.get("params", {})
    if method == "initialize" and "stateless" not in sys.argv:
        about = {"capabilities": {"tools": {}, "logging": {}}, "serverInfo": {"name": "test", "version": "1"}}
        send(id=id, result={"protocolVersion": params["protocolVersion"]} | about)
    elif method == "server/discover" and "fragile" in sys.argv:
        sys.exit("as some older servers do, it crashes on this")
    elif method == "server/discover" and "stateless" in sys.argv:
        send(id=id, result={"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}})
    elif method == "logging/setLevel":
        send(id=id, result={})
    elif method == "tools/list":
        send(id=id, result={"tools": listed()})
    elif method == "tools/call":
        call(id, params["name"], params["arguments"], params.get("_meta", {}))
    elif method == "notifications/cancelled":
        state["hanging"].remove(params["requestId"])
        state["cancelled"] += 1
    elif id in asking:
        answer(asking.pop(id), message.get("result") or message["error"])
    elif id is not None:
        send(id=id, error={"code": -32601, "message": "Method not found"})
