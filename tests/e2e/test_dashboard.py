"""The page in a real Chromium. What the canvas shows is read from its pixels."""

import re
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import pytest
from playwright.sync_api import expect
from support.browser import INSTALL, chromium, find_chromium
from support.havoc import Process
from support.pictures import move, snapshot
from support.programs import eventually, free_port, missing

from rackfit.cluster import Job, Nodes, Plan, generate, save
from rackfit.service import Client

expect.set_options(timeout=30_000)

# Without a layout of its own, this finds a node as a user would: by pointing, and reading what the page says is there.
NODE_AT = """async (name) => {
    const { camera } = await import("./main.js"), canvas = camera.canvas, box = canvas.getBoundingClientRect();
    for (let y = 0.2; y < camera.whole.h; y++) for (let x = 0.2; x < camera.whole.w; x++) {
        const left = (x - camera.x) * camera.scale + box.width / 2;
        const top = (y + 0.3 - camera.y) * camera.scale + box.height / 2;
        canvas.dispatchEvent(new PointerEvent("pointermove", { clientX: box.left + left, clientY: box.top + top }));
        const words = document.getElementById("pointed").textContent;
        if (words.includes(` ${name}: `)) {
            const rgb = [...canvas.getContext("2d").getImageData(left, top, 1, 1).data.slice(0, 3)];
            const colour = "#" + rgb.map((v) => v.toString(16).padStart(2, "0")).join("");
            return { words: words.split(": ")[1], colour, at: [box.left + left, box.top + top] };
        }
    }
}"""
CORNER = """import("./main.js").then(({ camera }) => {
    const box = camera.canvas.getBoundingClientRect();
    return [box.left + box.width / 2 + (0.5 - camera.x) * camera.scale,
            box.top + box.height / 2 + (0.5 - camera.y) * camera.scale];
})"""
USED, FREE, DOWN, NO_GPUS = "#2f78bd", "#2a323d", "#ffb000", "#2c5a55"


@pytest.fixture(scope="module")
def browser():
    if not find_chromium():
        missing(f"Chromium is not installed. {INSTALL}")
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser):
    """Opens a page. It must raise no error, and ask nothing of any other server."""
    faults = []
    with browser.new_context() as context:

        def visit(url):
            page = context.new_page()
            page.on("pageerror", faults.append)
            page.on("dialog", faults.append)
            page.on("request", lambda request: request.url.startswith((url, "blob:")) or faults.append(request.url))
            page.goto(url)
            return page

        yield visit
    assert faults == []


@pytest.fixture
def served(write, visit, tmp_path):
    with ExitStack() as stack:

        def served(cluster, *flags):
            port = free_port()
            server = stack.enter_context(Process(write(cluster), "--http", port, "--planner", "off", *flags))
            return server, stack.enter_context(Client(server.address)), visit(f"http://127.0.0.1:{port}")

        yield served


@contextmanager
def command(*arguments):
    """Gives the first address that it prints."""
    with subprocess.Popen(
        [sys.executable, "-m", "rackfit.cli", *map(str, arguments)], stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            yield next(found[0] for line in process.stdout if (found := re.search(r"http://\S+", line)))
        finally:
            process.terminate()
    assert process.returncode == 0


def shows(page, node, words, colour=None):
    def seen():
        found = page.evaluate(NODE_AT, node)
        assert found and (found["words"], found["colour"]) == (words, colour or found["colour"])
        return True

    eventually(seen)


def test_the_page_follows_placements_faults_and_new_nodes(served):
    _, client, page = served(snapshot("......", "......", slice=4, spares={"policy": "per-rack", "per_rack": 1}))
    shows(page, "r0n0", "free", FREE)
    client.place(Job(id="train", nodes=4, tenant="vision"))
    shows(page, "r0n0", "used, train (vision)", USED)
    client.report_nodes(down="r0n1")
    shows(page, "r0n1", "down", DOWN)
    shows(page, "r0n4", "used, train (vision)", USED)
    shows(page, "r1n5", "spare")
    expect(page.locator("#repairs")).to_contain_text("swap train r0n[0,4,2-3]")
    client.place(Job(id="waits", nodes=8), queue=True)
    expect(page.locator("#queue")).to_contain_text(client.job("waits").reason)
    expect(page.locator("#slots")).to_have_text("1")
    page.fill("#search", "TRA")
    expect(page.locator("#found")).to_contain_text("slice 0 r0n[0,4,2-3]")
    eventually(lambda: page.evaluate(NODE_AT, "r0n1")["colour"] != DOWN)
    shows(page, "r0n4", "used, train (vision)", USED)
    page.fill("#search", "")
    client.update_nodes([Nodes(names="a[08-10]-ib", path=[*client.job("train").slices[0].path[:-1], "a"])])
    shows(page, "a09-ib", "free", FREE)
    shows(page, "r0n4", "used, train (vision)", USED)


def test_roles_pods_that_share_a_node_and_nodes_with_no_gpus_are_shown(served):
    roles = [
        {"name": "router", "pods": 3, "gpus": 0, "resources": {"cpu": 2}},
        {"name": "decode", "pods": 3, "gpus": 2, "resources": {"cpu": 8}},
    ]
    ranks = [{"role": "router", "nodes": "c0,r0n0,r0n3"}, {"role": "decode", "nodes": "r0n0,r0n0,r0n1"}]
    nodes = [
        {"names": "r0n[0-3]", "path": ["b0", "r0"], "resources": {"cpu": 64}, "used": {"cpu": "500m"}},
        {"names": "c[0-1]", "path": ["b0", "service"], "gpus": 0, "resources": {"cpu": 8}},
    ]
    _, client, page = served({"nodes": nodes, "jobs": [{"id": "serve", "roles": roles, "ranks": ranks}]})
    shows(page, "c1", "no GPUs", NO_GPUS)
    shows(page, "c0", "no GPUs, serve", NO_GPUS)
    shows(page, "r0n3", "free, with pods of serve", FREE)
    expect(page.locator("#legend")).to_contain_text("no GPUs 2")

    def inspected():
        page.mouse.click(*page.evaluate(NODE_AT, "r0n0")["at"])
        return page.locator("#node").is_visible()

    eventually(inspected)
    expect(page.locator("#node p")).to_have_text(["Idle: cpu 45500m of 64", "Used outside rackfit: cpu 500m"])
    expect(page.locator("#node li")).to_have_text(["serve router 1 pod, no GPUs", "serve decode 2 pods, 4 GPUs"])
    expect(page.locator("#found li")).to_have_text(
        [
            *("router 3 pods, each with no GPUs, cpu 2", "2 on r0n[0,3]", "1 on c0"),
            *("decode 3 pods, each with 2 GPUs, cpu 8", "3 on r0n[0-1]"),
        ]
    )
    client.release("serve")
    expect(page.locator("#node h2")).to_contain_text("4 of 4 GPUs idle")


def test_jobs_and_tenants_have_colours_of_their_own(served):
    _, client, page = served(snapshot("....", "...."))
    client.place_batch([Job(id=name, nodes=1, tenant=tenant) for name, tenant in ("ax", "bx", "cy")])
    shows(page, "r0n2", "used, c (y)")

    def alike(mode):
        page.select_option("#colour", mode)
        first, *others = (page.evaluate(NODE_AT, f"r0n{i}")["colour"] for i in range(3))
        return [colour == first for colour in others]

    eventually(lambda: alike("tenant") == [True, False])
    eventually(lambda: alike("job") == [False, False])


def test_a_plan_is_drawn_with_its_progress(served):
    _, client, page = served(snapshot("a...", "b...", "c...", "ddd.", defaults={"movable": True}))
    shows(page, "r0n0", "used, a")
    white = """() => { const canvas = document.getElementById("fleet");
        return canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data
            .filter((v, i) => i % 4 < 3 && v > 250).length }"""
    before = page.evaluate(white)
    client.apply_plan(plan := client.plan(slots=2, time_limit_s=0))
    expect(page.locator("#progress")).to_have_text("0 of 2 steps")
    expect(page.locator("#plan")).to_contain_text(f"{plan.steps[0].before[0]} → {plan.steps[0].slices[0]}")
    eventually(lambda: page.evaluate(white) > before + 200)
    for step, progress in zip(plan.steps, ("1 of 2 steps", ""), strict=True):
        client.vacate(step.job, client.job(step.job).generation)
        expect(page.locator("#progress")).to_have_text(progress)
        shows(page, step.before[0], "free", FREE)
    expect(page.locator("#plan")).to_contain_text("Ended: finished: ")


def test_an_exchange_and_an_eviction_are_listed_and_a_declined_step_is_not_counted_as_done(served):
    _, client, page = served(snapshot("ab", "c.", defaults={"movable": True}, jobs={"c": {"borrow": True}}))
    exchange = [move("a", "r0n0", "r0n1", exchange=1), move("b", "r0n1", "r0n0", exchange=1)]
    client.apply_plan(Plan(steps=[*exchange, move("c", "r1n0", [])]))
    expect(page.locator("#plan li")).to_have_text(
        ["a r0n0 → r0n1, exchange 1", "b r0n1 → r0n0, exchange 1", "c is evicted"]
    )
    client.decline_step("a", client.job("a").generation)
    expect(page.locator("#plan")).to_contain_text("0 of 3 steps moved, 1 declined, 1 dropped")
    expect(page.locator("#progress")).to_have_text("0 of 3 steps")


def test_it_says_when_it_is_stale_and_comes_back_by_itself(served, tmp_path):
    server, client, page = served(snapshot("aa.."), "--state", tmp_path / "state")
    expect(page.locator("#link")).to_have_text("live")
    server.freeze()
    expect(page.locator("#link")).to_contain_text("the server is silent")
    server.kill()
    expect(page.locator("#link")).to_have_text(re.compile("stale since .*no server answers"))
    server.start()
    client.place(Job(id="later", nodes=1))
    shows(page, "r0n2", "used, later", USED)
    expect(page.locator("#link")).to_have_text("live")


def test_names_stay_text(served):
    name = '<img src=x onerror="alert(1)"><b>bold</b>'
    _, client, page = served(snapshot("..."))
    client.place(Job(id=name, nodes=1, tenant=name))
    client.place(Job(id=f"{name}2", nodes=9), queue=True)
    client.report_nodes(down="r0n0")
    page.select_option("#colour", "tenant")
    page.fill("#search", name)
    for panel in ("#queue", "#repairs", "#found", "#legend"):
        expect(page.locator(panel)).to_contain_text(name)
    assert page.locator("img").count() == 0 == page.locator("b", has_text=re.compile("^bold$")).count()


def test_it_asks_for_a_token_and_shows_nothing_without(served, write):
    write("eyes-0123456789abcdef", "eyes"), write("team-0123456789abcdef", "team")
    users = [
        {"name": "e", "role": "read-only", "token_file": "eyes"},
        {"name": "t", "role": "submitter", "tenant": "t", "token_file": "team"},
    ]
    _, _, page = served(snapshot("aa.."), "--access", write({"users": users}, "users"))
    for token, said in (("team", "needs a token"), ("eyes", "may not use")):
        expect(page.locator("#link")).to_contain_text(said)
        assert page.locator("#size").inner_text() == "" and page.request.get(f"{page.url}search?text=a").status == 401
        page.fill("#token", f"{token}-0123456789abcdef")
        page.click("#login button")
    shows(page, "r0n0", "used, a", USED)


def test_a_file_of_a_million_gpus_zooms_to_block_rack_and_node(visit, tmp_path):
    save(generate(13_889), tmp_path / "cluster.json")
    with command("view", tmp_path / "cluster.json", "--listen", "0") as url:
        page = visit(url)
        expect(page.locator("#size")).to_contain_text("1,000,008 GPUs")
        scales = []
        for _ in range(8):
            scales.append(page.evaluate("import('./main.js').then((page) => page.camera.scale)"))
            page.mouse.click(*page.evaluate(CORNER))
        assert len(set(scales)) == 4 and scales == sorted(scales)
        expect(page.locator("#pointed")).to_have_text("b0 / r0 / r0n00: free")


def test_view_keeps_up_with_a_server(visit, serve):
    client = serve(snapshot("...."))
    with command("view", f"grpc://{client.address}", "--listen", "0") as url:
        page = visit(url)
        shows(page, "r0n0", "free")
        client.place(Job(id="a", nodes=1))
        shows(page, "r0n0", "used, a")


def test_the_live_demo_has_faults_and_plans(visit):
    with command("demo", "--live") as url:
        page = visit(url)
        expect(page.locator("#repairs")).to_contain_text(re.compile("swap|move|reclaim"), timeout=60_000)
        expect(page.locator("#plan")).to_contain_text(re.compile("Started|Ended"), timeout=90_000)
