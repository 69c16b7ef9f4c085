"""A stand-in for the parts of the W&B server that logging a run uses."""

import gzip
import json
import threading
from collections import defaultdict
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        request = json.loads(gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body)
        answer = (
            self.stream(request) if self.path.endswith("file_stream") else {"data": self.graphql(request)}
        )
        encoded = json.dumps(answer).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(encoded)))
        self.end_headers()
        self.wfile.write(encoded)

    def stream(self, request):
        run, files = self.server.runs[self.path.split("/")[-2]], request.get("files", {})
        run["history"] += map(json.loads, files.get("wandb-history.jsonl", {}).get("content", []))
        for summary in files.get("wandb-summary.json", {}).get("content", []):
            run["summary"] = json.loads(summary)
        run["closed"] = bool(request.get("complete"))
        return {}

    def graphql(self, request):
        query, variables = request["query"], request.get("variables") or {}
        project = {"name": "ssel", "entity": {"name": "team"}}
        if "upsertBucket" in query:
            run = self.server.runs[variables["name"]]
            run.update({key: value for key, value in variables.items() if value is not None})
            bucket = {"id": run["name"], "name": run["name"], "project": project}
            return {"upsertBucket": {"bucket": bucket | {"historyLineCount": len(run["history"])}}}
        if "RunResumeStatus" in query:
            return {"model": project | {"bucket": self.resumed(self.server.runs.get(variables["name"]))}}
        if "createRunFiles" in query:
            return {"createRunFiles": {"runID": "", "uploadHeaders": [], "files": []}}
        return {"viewer": {"id": "1", "entity": "team", "username": "user"}, "serverInfo": {"features": []}}

    def resumed(self, run):
        return run and {
            "id": run["name"],
            "name": run["name"],
            "config": run["config"],
            "wandbConfig": '{"t": {}}',
            "summaryMetrics": json.dumps(run["summary"]),
            "historyLineCount": len(run["history"]),
            "historyTail": json.dumps([json.dumps(row) for row in run["history"][-1:]]),
            "eventsLineCount": 0,
            "eventsTail": "[]",
            "logLineCount": 0,
        }

    def log_message(self, *arguments):
        pass


@contextmanager
def wandb_server():
    """Yields its runs by id, and the variables that log a client in to it."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.runs = defaultdict(lambda: {"history": [], "summary": {}})
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield (
            server.runs,
            {"WANDB_BASE_URL": f"http://127.0.0.1:{server.server_port}", "WANDB_API_KEY": "k" * 40},
        )
        server.shutdown()
