"""A proxy in front of moto that adds what moto lacks: AWS's validation, steps that progress, and failures."""

import json
import re
import threading
import time
from collections import defaultdict
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import botocore.session

MODEL = botocore.session.get_session().get_service_model("emr")
XML_TEXT = re.compile("[\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff\r\n\t]*")


def model_faults(value, shape, path):
    """botocore checks types, required members and minimums. These are the constraints that it leaves to AWS."""
    limits = shape.metadata
    if shape.type_name == "structure":
        for name, member in value.items():
            yield from model_faults(member, shape.members[name], f"{path}.{name}")
    elif shape.type_name == "list":
        for item in value:
            yield from model_faults(item, shape.member, path)
    elif shape.type_name == "string":
        if value not in limits.get("enum", [value]) or len(value) > limits.get("max", len(value)):
            yield f"{path} is outside {limits}"
        if "uD7FF" in limits.get("pattern", "") and not XML_TEXT.fullmatch(value):
            yield f"{path} does not match its pattern"


def reference_faults(request):
    """The rules that the API reference gives in prose."""
    instances = request.get("Instances", {})
    if "InstanceFleets" in instances and ("InstanceGroups" in instances or "Ec2SubnetId" in instances):
        yield "fleets go with neither groups nor Ec2SubnetId"
    if "Instances" in request and not {"ServiceRole", "JobFlowRole", "ReleaseLabel"} <= request.keys():
        yield "a cluster needs its roles and a release"
    if {"AmiVersion", "SupportedProducts"} & request.keys() or "HadoopVersion" in instances:
        yield "that is for releases before 4.0"
    if not 60 <= request.get("AutoTerminationPolicy", {}).get("IdleTimeout", 60) <= 604_800:
        yield "IdleTimeout is out of range"
    for group in instances.get("InstanceGroups", []):
        if not re.fullmatch(r"\d+(\.\d{1,3})?", group.get("BidPrice", "1")):
            yield "BidPrice is not in dollars"


class EmrServer(ThreadingHTTPServer):
    def __init__(self, moto_port):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.moto_port = moto_port
        self.calls = []
        self.faults = defaultdict(list)
        """For each operation, the faults of its next calls: throttle, deny, error, lose (the answer), or an Event."""
        self.step_states = []
        """The steps' states in each answer to ListSteps. The last entry repeats."""
        self.cluster_status = None
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def requests(self, operation):
        return [request for name, request, _ in self.calls if name == operation]

    def times(self, operation):
        return [at for name, _, at in self.calls if name == operation]

    def edit(self, operation, answer):
        if operation == "ListSteps" and self.step_states:
            states = self.step_states.pop(0) if len(self.step_states) > 1 else self.step_states[0]
            for step, state in zip(reversed(answer["Steps"]), states, strict=False):
                step["Status"] |= state if isinstance(state, dict) else {"State": state}
        if operation == "DescribeCluster" and self.cluster_status:
            answer["Cluster"]["Status"] |= self.cluster_status
        return answer


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        operation, request = self.headers["X-Amz-Target"].split(".")[1], json.loads(body)
        self.server.calls.append((operation, request, time.monotonic()))
        fault = self.server.faults[operation].pop(0) if self.server.faults[operation] else None
        shape = MODEL.operation_model(operation).input_shape
        if wrong := [*model_faults(request, shape, operation), *reference_faults(request)]:
            self.answer(400, {"__type": "ValidationException", "message": "; ".join(wrong)})
        elif fault in ("throttle", "deny"):
            kind = "ThrottlingException" if fault == "throttle" else "AccessDeniedException"
            self.answer(400, {"__type": kind, "message": "Not now"})
        elif fault == "error":
            self.answer(500, {"__type": "InternalServerError", "message": "Something broke"})
        elif operation == "CancelSteps":  # which moto lacks
            self.answer(200, {"CancelStepsInfoList": []})
        else:
            self.forward(operation, body, fault)

    def forward(self, operation, body, fault):
        moto = HTTPConnection("127.0.0.1", self.server.moto_port)
        moto.request("POST", "/", body, dict(self.headers))
        response = moto.getresponse()
        answer = json.loads(response.read() or "{}")
        moto.close()
        if isinstance(fault, threading.Event):
            fault.wait(60)
        if fault != "lose":
            self.answer(response.status, self.server.edit(operation, answer) if response.status == 200 else answer)

    def answer(self, status, data):
        body = json.dumps(data).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass
