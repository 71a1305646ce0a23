"""The real server with one more call, which returns ready-made the reply to the Place of a giant gang."""

import signal
import sys

import grpc
from clusters import GIANT

from rackfit.cli.serve import calm_the_collector
from rackfit.cluster import Job, load
from rackfit.service import wire
from rackfit.service.keeper import Term
from rackfit.service.limits import Limits
from rackfit.service.security import Security
from rackfit.service.server import Server

if __name__ == "__main__":
    server = Server("127.0.0.1:0", Security(), Limits())
    server.keeper.serve(Term.in_memory(load(sys.argv[1]), Limits.history))
    reply = server.keeper.run(lambda engine: wire.job(engine.place(Job(id="large", nodes=GIANT), dry_run=True)))
    calls = {"Ready": lambda request, context: reply, "Empty": lambda request, context: b""}
    handlers = {name: grpc.unary_unary_rpc_method_handler(call) for name, call in calls.items()}
    server.grpc.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("bench", handlers)])
    calm_the_collector()
    server.start()
    print(server.address, flush=True)
    signal.pause()
