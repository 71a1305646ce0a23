import pytest
from playwright.sync_api import expect
from support.dashboard import CORNER, DOWN, FREE, NO_GPUS, NODE_AT, USED, command, select, shows
from support.pictures import snapshot
from support.programs import eventually

from rackfit.cluster import Job, Nodes, generate, save

SCALE = "import('./main.js').then((page) => page.camera.scale)"
LEGEND = """() => [...document.querySelectorAll("#legend li:has(svg)")].map((entry) => ({
    words: entry.textContent, colours: [...entry.querySelectorAll("rect")].map((one) => one.getAttribute("fill")) }))"""
TEXTS_DRAWN = """async () => {
    const { drawNow, camera } = await import("./main.js"), pen = camera.canvas.getContext("2d"), texts = [];
    pen.fillText = (text) => texts.push(text);
    drawNow();
    delete pen.fillText;
    return texts;
}"""


def test_it_follows_placements_faults_and_new_nodes(served):
    _, client, page = served(snapshot("......", "......", slice=4, spares={"policy": "per-rack", "per_rack": 1}))
    shows(page, "r0n0", "free", FREE)
    client.place(Job(id="train", nodes=4, tenant="vision"))
    shows(page, "r0n0", "used, train (vision)", USED)
    client.report_nodes(down="r0n1")
    shows(page, "r0n1", "down", DOWN)
    shows(page, "r0n4", "used, train (vision)", USED)
    shows(page, "r1n5", "spare")
    expect(page.locator("#slots")).to_have_text("1")
    client.update_nodes([Nodes(names="a[08-10]-ib", path=[*client.job("train").slices[0].path[:-1], "a"])])
    shows(page, "a09-ib", "free", FREE)
    shows(page, "r0n4", "used, train (vision)", USED)


def test_roles_jobs_that_share_a_node_and_nodes_with_no_gpus_are_shown(served):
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

    select(page, "r0n0")
    expect(page.locator("#node p")).to_have_text(["Idle: cpu 45500m of 64", "Used outside rackfit: cpu 500m"])
    expect(page.locator("#node li")).to_have_text(["serve router 1 pod, no GPUs", "serve decode 2 pods, 4 GPUs"])
    expect(page.locator("#roles li")).to_have_text(
        ["router 3 pods, each with no GPUs, cpu 2", "decode 3 pods, each with 2 GPUs, cpu 8"]
    )
    expect(page.locator("#parts li")).to_have_text(
        ["router: 2 pods on r0n[0,3]", "router: 1 pod on c0", "decode: 3 pods on r0n[0-1]"]
    )
    client.release("serve")
    expect(page.locator("#node h2")).to_contain_text("4 of 4 GPUs idle")
    expect(page.locator("#job h2")).to_have_text("serve is not in the cluster")
    expect(page.locator("#history li").first).to_contain_text("ended")

    client.place_batch([Job(id=name, gpus=1, exclude="r0n[1-3]") for name in "xyz"])
    shows(page, "r0n0", "partly used, x and others")
    expect(page.locator("#node li")).to_have_text(["x 1 GPU", "y 1 GPU", "z 1 GPU"])
    page.locator("#node").get_by_text("y", exact=True).click()
    expect(page.locator("#job h2")).to_have_text("y placed")


def test_the_legend_has_the_colours_and_counts_of_the_map_under_every_colouring(served):
    cluster = snapshot("........", "........", "!-..")
    cluster["nodes"].append({"names": "taken", "path": ["b0", "r3"], "used": {"gpus": 4}})
    _, client, page = served(cluster)
    client.place_batch([Job(id=f"job{i}", nodes=1, tenant=f"team{i:02}") for i in range(14)])
    client.place(Job(id="more", nodes=1, tenant="team00"))
    names = [node.name for node in client.nodes()]

    def agree():
        colours = [page.evaluate(NODE_AT, name)["colour"] for name in names]
        entries = [(one["words"].rpartition(" "), one["colours"]) for one in page.evaluate(LEGEND)]
        plain = [(swatch[0], int(count)) for (_, _, count), swatch in entries if len(swatch) == 1]
        assert [(colour, colours.count(colour)) for colour, _ in plain] == plain
        by_job = sum(int(count) for (words, _, count), _ in entries if words == "in use, coloured by job")
        assert sum(count for _, count in plain) + by_job == len(names)
        return True

    for colouring, words in (("state", "used 16"), ("job", "coloured by job 15"), ("tenant", "other tenants 2")):
        page.select_option("#colour", colouring)
        expect(page.locator("#legend")).to_contain_text(words)
        eventually(agree)
    expect(page.locator("#legend")).to_contain_text("team00 2")
    expect(page.locator("#legend")).to_contain_text("used outside rackfit 1")
    client.release("job1")
    expect(page.locator("#legend")).to_contain_text("other tenants 1")
    eventually(agree)


def test_keys_alone_reach_a_node_and_its_job_and_two_fingers_zoom(served):
    _, _, page = served(snapshot(*["aaaa....", "........", "|"] * 8))
    expect(page.locator("#link")).to_have_text("live")
    whole = page.evaluate(SCALE)
    page.focus("#fleet")
    for key in ["ArrowUp"] * 20 + ["ArrowLeft"] * 20:
        page.keyboard.press(key)
    expect(page.locator("#pointed")).to_have_text("b0 / r0 / r0n0: used, a")
    for key in ("ArrowRight", "Enter", "Enter", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#node h2")).to_contain_text("r0n1")
    expect(page.locator("#job h2")).to_have_text("a placed")
    page.keyboard.press("0")
    expect(page.locator("#selection")).to_be_hidden()
    assert page.evaluate(SCALE) == whole

    touch = page.context.new_cdp_session(page)
    for kind, gap in (("touchStart", 40), ("touchMove", 80), ("touchMove", 120), ("touchEnd", None)):
        fingers = [{"id": i, "x": 400 + side * gap, "y": 300} for i, side in enumerate((-1, 1))] if gap else []
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})
    eventually(lambda: page.evaluate(SCALE) == pytest.approx(3 * whole, rel=0.02))
    expect(page.locator("#selection")).to_be_hidden()
    page.get_by_role("button", name="Key").click()
    expect(page.locator("#key")).to_be_visible()


@pytest.mark.parametrize(("width", "name"), [(18, "r1n17"), (36, "r1n35"), (144, "143")])
def test_a_rack_that_fills_the_map_shows_its_nodes_names(served, width, name):
    _, _, page = served(snapshot(*["." * width] * 3))
    page.fill("#search", f"r1n{width - 1}")
    expect(page.locator("#node h2")).to_contain_text(f"r1n{width - 1}")
    assert any(text.endswith(name) for text in page.evaluate(TEXTS_DRAWN))


def test_a_file_of_a_million_gpus_zooms_to_block_rack_and_node(visit, tmp_path):
    save(generate(13_889), tmp_path / "cluster.json")
    with command("view", tmp_path / "cluster.json", "--listen", "0") as url:
        page = visit(url)
        expect(page.locator("#size")).to_contain_text("1,000,008 GPUs")
        scales = []
        for _ in range(8):
            scales.append(page.evaluate(SCALE))
            page.mouse.click(*page.evaluate(CORNER))
        assert len(set(scales)) == 3 and scales == sorted(scales)
        expect(page.locator("#pointed")).to_have_text("b0 / r0 / r0n00: free")
        expect(page.locator("#node h2")).to_contain_text("r0n00")
