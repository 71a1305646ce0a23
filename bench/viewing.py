"""The dashboard on 1M GPUs, while 1,000 changes a second come in."""

import multiprocessing
import tempfile
import threading
import time
import urllib.request
from contextlib import ExitStack, contextmanager
from pathlib import Path
from random import Random

import grpc
from clusters import RACKS, cluster
from harness import Timing, duration, heading, row
from mode import rounds
from serving import fresh_id
from support import browser
from support.havoc import Process
from support.programs import free_port

from rackfit.cluster import save
from rackfit.proto import scheduler_pb2 as pb
from rackfit.proto.scheduler_pb2_grpc import SchedulerStub

RATE = 1000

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


def _read_frames(url: str, viewers: int, ready) -> None:
    def read(stream):
        while stream.read1():
            pass

    for stream in [urllib.request.urlopen(f"{url}/frames") for _ in range(viewers)]:
        threading.Thread(target=read, args=[stream]).start()
    ready.set()


@contextmanager
def _viewers(url: str, count: int):
    """They read the stream and draw nothing, as browsers would be on other machines."""
    spawning = multiprocessing.get_context("spawn")
    process = spawning.Process(target=_read_frames, args=(url, count, ready := spawning.Event()))
    process.start()
    try:
        assert ready.wait(60)
        yield
    finally:
        process.kill()


def _drawing(url: str, address: str, ids: list[str]) -> None:
    with browser.chromium() as chromium:
        page = chromium.new_page(viewport={"width": 1920, "height": 1080})
        page.goto(url)
        page.wait_for_selector("#legend li")
        page.select_option("#colour", "job")
        for name, scale in (("the whole fleet", 0), ("some blocks", 11), ("a few racks", 70)):
            rates = []
            (
                churn := threading.Thread(
                    target=lambda into=rates: into.append(_churn(address, ids, rounds(10), 10)[1])
                )
            ).start()
            timing = Timing.of(page.evaluate(_FRAMES, [scale, rounds(300)]))
            churn.join()
            row(f"a frame of {name}", timing, "", f"{rates[0]:,.0f} changes a second", "< 16 ms", timing.p50 < 0.016)


def run() -> None:
    heading("The dashboard")
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        save(full := cluster(RACKS, 0.7), file := Path(folder, "cluster.json"))
        port, ids = free_port(), [[record.id for record in full.records] for _ in range(2)]
        unseen, seen = (stack.enter_context(Process(file, "--planner", "off", "--http", http)) for http in (0, port))
        times, rates = [[], []], []
        with _viewers(url := f"http://127.0.0.1:{port}", 5):
            for _ in range(rounds(5)):
                for server, own_ids, into in zip((unseen, seen), ids, times, strict=True):
                    some, rate = _churn(server.address, own_ids, 4, 10)
                    into += some
                rates.append(rate)
        none, five = map(Timing.of, times)
        ratio = five.p99 / none.p99
        beside = f"with none, {duration(none.p50)} / {duration(none.p99)}"
        row(
            "`Place` with five viewers",
            five,
            beside,
            f"p99 {ratio:.2f}×, at {min(rates):,.0f} changes a second",
            "≤ 1.5×",
            ratio <= 1.5,
        )
        if browser.find_chromium():
            _drawing(url, seen.address, ids[1])
        else:
            row("frames", f"not measured. {browser.INSTALL}")
