"""The dashboard on 1M GPUs, while 1,000 changes a second come in, beside that of the first release."""

import asyncio
import math
import multiprocessing
import tempfile
import threading
import time
import urllib.request
from contextlib import ExitStack, contextmanager
from pathlib import Path
from random import Random
from typing import NamedTuple

import grpc
import released
from clusters import RACKS, cluster
from harness import Timing, at_most, duration, heading, row
from mode import rounds
from serving import fresh_id
from support import browser
from support.havoc import Process
from support.programs import free_port
from tornado.httpclient import AsyncHTTPClient
from tornado.websocket import websocket_connect

from rackfit.cluster import load, save
from rackfit.engine import Engine
from rackfit.proto import scheduler_pb2 as pb
from rackfit.proto.scheduler_pb2_grpc import SchedulerStub

RATE, VIEWERS = 1000, 5

# A canvas only records its commands, so a pixel is read back to have them carried out inside the time.
_FRAMES = """async ([scale, frames]) => {
    const { camera, drawNow } = await import("./main.js"), times = [];
    camera.show(camera.whole);
    camera.zoom(scale ? scale / camera.scale : 1);
    for (let frame = 0; frame < frames; frame++) {
        await new Promise(requestAnimationFrame);
        camera.x += (frame % 60 < 30 ? 3 : -3) / camera.scale;
        const start = performance.now();
        drawNow();
        camera.canvas.getContext("2d").getImageData(0, 0, 1, 1);
        times.push((performance.now() - start) / 1000);
    }
    return times;
}"""


def _churn(address: str, ids: list[str], seconds: float, per_call: int) -> tuple[list[float], float]:
    """Jobs all over the fleet end and are replaced. Returns the time of each Place, and the changes a second."""
    stub, random, times = SchedulerStub(grpc.insecure_channel(address)), Random(0), []
    start, changes = time.perf_counter(), 0
    while (now := time.perf_counter()) < start + seconds:
        time.sleep(max(start + changes / RATE - now, 0))
        places = random.sample(range(len(ids)), per_call)
        stub.ReleaseBatch(pb.ReleaseBatchRequest(ids=[ids[place] for place in places]))
        for place in places:
            ids[place] = fresh_id()
            request, before = (
                pb.PlaceRequest(job=pb.Job(id=ids[place], nodes=random.randint(1, 12))),
                time.perf_counter(),
            )
            stub.Place(request)
            times.append(time.perf_counter() - before)
        changes += 2 * per_call
    return times, changes / (time.perf_counter() - start)


async def _view(url: str, ready) -> None:
    """What a page does with the queue open and a job selected: it takes the frames, and asks three things a second."""
    stream, http = await websocket_connect(f"ws{url[4:]}/frames"), AsyncHTTPClient()
    await stream.write_message("")
    asked_at = -math.inf
    while await stream.read_message():
        if time.monotonic() >= asked_at + 1:
            asked_at = time.monotonic()
            for path in ("ask?about=queue", "ask?about=job&name=job0", "history?name=job0"):
                await http.fetch(f"{url}/{path}", request_timeout=60)
            ready.set()


def _view_now(url: str, ready) -> None:
    async def together():
        await asyncio.gather(*(_view(url, ready) for _ in range(VIEWERS)))

    asyncio.run(together())


def _view_the_release(url: str, ready) -> None:
    """Its frames are one long HTTP answer."""

    def read(stream):
        while stream.read1():
            pass

    for stream in [urllib.request.urlopen(f"{url}/frames") for _ in range(VIEWERS)]:
        threading.Thread(target=read, args=[stream]).start()
    ready.set()


@contextmanager
def _viewers(view, url: str):
    """They draw nothing, as browsers would be on other machines."""
    spawning = multiprocessing.get_context("spawn")
    process = spawning.Process(target=view, args=(url, ready := spawning.Event()))
    process.start()
    try:
        assert ready.wait(60)
        yield
        assert process.is_alive()
    finally:
        process.kill()


class Served(NamedTuple):
    address: str
    url: str
    ids: list[str]  # of its jobs


@contextmanager
def _served(file: Path, ids: list[str], wrapper=()):
    port = free_port()
    with Process(file, "--planner", "off", "--http", port, wrapper=wrapper) as server:
        yield Served(server.address, f"http://127.0.0.1:{port}", list(ids))


def _open(chromium, url: str):
    page = chromium.new_page(viewport={"width": 1920, "height": 1080})
    page.goto(url)
    page.wait_for_selector("#legend li", timeout=120_000)
    page.evaluate("new Promise((drawn) => requestAnimationFrame(() => setTimeout(drawn)))")
    return page


def _first_frame(chromium, file: Path, as_yaml: Path) -> None:
    times = {name: [] for name in ("first", "second", "YAML", "JSON")}

    def timed(name, work):
        start = time.perf_counter()
        result = work()
        times[name].append(time.perf_counter() - start)
        return result

    for _ in range(rounds(3)):
        with _served(file, []) as server:
            for name in ("first", "second"):
                timed(name, lambda: _open(chromium, server.url)).close()
        timed("YAML", lambda: Engine(load(as_yaml)))
        timed("JSON", lambda: Engine(load(file)))
    first, second, yaml, json = map(Timing.of, times.values())
    at_most("the first viewer's first frame", first, "loading the snapshot as YAML", yaml, 2)
    at_most("the first viewer's first frame", first, "loading it as JSON", json, 2)
    at_most("a later viewer's first frame", second, "loading it as JSON", json, 2)


def _placing(unseen: Served, seen: Served, release: Served) -> None:
    times, rates = [[], [], []], []
    with _viewers(_view_now, seen.url), _viewers(_view_the_release, release.url):
        for _ in range(rounds(8)):
            for server, into in zip((unseen, seen, release), times, strict=True):
                some, rate = _churn(server.address, server.ids, 4, 10)
                into += some
                rates.append(rate)
    none, five, before = map(Timing.of, times)
    name, ratio = "`Place` with five viewers", five.p99 / none.p99
    result = f"p99 {ratio:.2f}×, at {min(rates):,.0f} changes a second"
    row(name, five, f"with none, {none}", result, "≤ 1.5×", ratio <= 1.5)
    at_most(name, five, f"{released.COMMIT} with five (p99 {duration(before.p99)})", before, 1)


def _drawing(chromium, servers: list[Served]) -> None:
    for name, scale in (("the whole fleet", 0), ("some blocks", 11), ("a few racks", 70)):
        times = [[] for _ in servers]
        for _ in range(rounds(2)):
            for server, into in zip(servers, times, strict=True):
                with _open(chromium, server.url) as page:
                    page.select_option("#colour", "job")
                    churn = threading.Thread(target=_churn, args=(server.address, server.ids, 5, 10))
                    churn.start()
                    into += page.evaluate(_FRAMES, [scale, 150])
                    churn.join()
        now, before = map(Timing.of, times)
        at_most(f"a frame of {name}", now, f"{released.COMMIT} (p99 {duration(before.p99)})", before, 1)


def run() -> None:
    heading("The dashboard")
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        full, folder = cluster(RACKS, 0.7), Path(name)
        save(full, file := folder / "cluster.json")
        save(full, as_yaml := folder / "cluster.yaml")
        chromium = stack.enter_context(browser.chromium()) if browser.find_chromium() else None
        if chromium:
            _first_frame(chromium, file, as_yaml)
        ids, in_release = [record.id for record in full.records], released.install(folder / "release")["PYTHONPATH"]
        wrappers = ((), (), ("env", f"PYTHONPATH={in_release}"))
        unseen, seen, release = (stack.enter_context(_served(file, ids, wrapper)) for wrapper in wrappers)
        _placing(unseen, seen, release)
        if chromium:
            _drawing(chromium, [seen, release])
        else:
            row("frames", f"not measured. {browser.INSTALL}")
