"""Real servers under fire, clients that note all they are told, and a check of those notes afterwards."""

import signal
import subprocess
import sys
import threading
from bisect import bisect_right
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from random import Random

from rackfit.cluster import Job, UnknownJobError
from rackfit.service import Client, ServerError
from support.programs import eventually, free_port

CLUSTER = {
    "levels": ["block", "rack"],
    "slice": 4,
    "spares": {"policy": "pooled", "standby": 1},
    "planning": {"mode": "off"},
    "timing": {"flap_hold_s": 0},
    "nodes": [{"names": f"r{rack}n[0-5]", "path": [f"b{rack // 4}", f"r{rack}"]} for rack in range(12)],
}


class Process:
    """A server that comes back on the same port."""

    def __init__(self, *arguments, wrapper=()):
        self.address = f"127.0.0.1:{free_port()}"
        self._command = [*wrapper, sys.executable, "-P", "-m", "rackfit.cli", "serve", *map(str, arguments)]
        self._command += ["--listen", self.address, "--log-level", "error"]
        self.start()

    def start(self):
        self.process = subprocess.Popen(self._command, stdout=subprocess.PIPE, text=True)
        self.greeting = self.process.stdout.readline()
        assert "listening" in self.greeting

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def wake(self):
        self.process.send_signal(signal.SIGCONT)

    def leads(self):
        with Client(self.address, retry_s=0, timeout_s=5) as client:
            try:
                client.job("none such")
            except UnknownJobError:
                return True
            except ServerError:
                return False

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.kill()


def leader_of(servers):
    return eventually(lambda: next((server for server in servers if server.leads()), None))


class Witnesses:
    def __init__(self, addresses, seed):
        self.addresses, self.seed = addresses, seed
        self.told, self.released, self.refused = [], [], []
        self.heard = [[], []]
        self.done, self.last = threading.Event(), None
        self.futures = []

    def client(self):
        return Client(self.addresses, retry_s=60)

    def make_progress(self, calls=20):
        wanted = len(self.told) + calls

        def reached():
            for future in self.futures:
                if future.done():
                    raise RuntimeError("a client has ended") from future.exception()
            return len(self.told) >= wanted

        eventually(reached, 60)

    def work(self, number):
        random, mine = Random(f"{self.seed} {number}"), []
        with self.client() as client:
            for turn in range(sys.maxsize):
                if self.done.is_set():
                    return
                job_id, choice = f"c{number}-{turn}", random.random()
                try:
                    if choice < 0.05:
                        client.report_nodes(**{random.choice(["down", "up", "up", "up"]): f"r{random.randrange(12)}n0"})
                    elif choice < 0.5 and len(mine) < 8:
                        size = random.choice([{"nodes": 8}, {"nodes": 4}, {"nodes": 1}, {"gpus": 1}, {"gpus": 2}])
                        job = Job(id=job_id, priority=random.randrange(3), grace_s=random.choice([0, 30]), **size)
                        try:
                            self.told.append(client.place(job, queue=True))
                        except ServerError:
                            self.refused.append(job_id)
                            raise
                        mine.append(job_id)
                    elif choice < 0.75 and mine:
                        self.told.append(state := client.job(random.choice(mine)))
                        if state.notice:
                            self.told.append(client.vacate(state.id, state.generation))
                    elif mine:
                        assert client.release(mine[0]), "a retry gets the first answer"
                        self.released.append(mine.pop(0))
                except ServerError as error:
                    if "disk is full" not in str(error):
                        raise

    def watch(self, heard):
        with self.client() as client:
            for event in client.watch(0):
                heard.append(event)
                if event.job and event.job.id == "the end":
                    return


@contextmanager
def witnessed(addresses, seed, clients=4):
    """Clients and watchers work throughout the block. Afterwards, all that they were told is checked."""
    witnesses = Witnesses(addresses, seed)
    pool = ThreadPoolExecutor(clients + 2)
    watchers = [pool.submit(witnesses.watch, heard) for heard in witnesses.heard]
    workers = [pool.submit(witnesses.work, number) for number in range(clients)]
    witnesses.futures = watchers + workers
    try:
        witnesses.make_progress()
        yield witnesses
        witnesses.make_progress()
    finally:
        witnesses.done.set()
        with suppress(ServerError), witnesses.client() as client:
            [worker.result(90) for worker in workers]
            client.place(Job(id="the end", nodes=1000), queue=True)
    [watcher.result(60) for watcher in watchers]
    with witnesses.client() as client:
        check(witnesses, client.jobs())


def _gpus(slices):
    return [
        [(node, gpu) for rank, node in enumerate(one.nodes) for gpu in (one.gpus[rank] if one.gpus else range(4))]
        for one in slices
    ]


def check(witnesses, final_jobs):
    events, others = witnesses.heard
    assert [event.revision for event in events] == list(range(1, len(events) + 1)), "each event once, in order"
    assert events == others, "all watchers hear the same"
    held, owners, leaving, ended, past = {}, {}, {}, set(), defaultdict(list)
    for event in events:
        if not (job := event.job):
            continue
        assert job.id not in ended, "no retry brings a job back"
        before = held.pop(job.id, [])
        slices = _gpus(job.slices)
        if event.repair:
            slices = list(before)
            slices[event.repair.slice] = _gpus([event.repair])[0]
        for gpu in (gpu for one in before for gpu in one):
            del owners[gpu]
        for gpu in (gpu for one in slices for gpu in one):
            assert owners.setdefault(gpu, job.id) == job.id, f"{gpu} is given twice at {event.revision}"
        mine = {gpu for one in before for gpu in one} | leaving.pop(job.id, set())
        if job.notice:
            leaving[job.id] = {gpu for gpu in mine if gpu[0] in job.notice.nodes and owners.get(gpu) != job.id}
        if job.status == "placed":
            assert not any(gpu in gpus for gpus in leaving.values() for one in slices for gpu in one), "started early"
        if event.kind == "released":
            ended.add(job.id)
        else:
            held[job.id] = slices
        past[job.id].append((event.revision, (job.status, job.generation, slices)))
    for state in witnesses.told:
        then = past[state.id][: bisect_right(past[state.id], state.revision, key=lambda pair: pair[0])]
        assert then and then[-1][1] == (state.status, state.generation, _gpus(state.slices)), f"lost: {state}"
    assert ended == set(witnesses.released)
    assert not past.keys() & set(witnesses.refused), "a refused call changes nothing"
    assert {job.id: _gpus(job.slices) for job in final_jobs} == held
