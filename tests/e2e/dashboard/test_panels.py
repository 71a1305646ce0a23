import re
import time

from playwright.sync_api import expect
from support.dashboard import DOWN, FREE, NODE_AT, USED, shows, tab
from support.pictures import move, snapshot
from support.programs import eventually

from rackfit.cluster import Job, Plan, Reservation

CLOCK = r"\d\d:\d\d:\d\d"
WHITE = """() => { const canvas = document.getElementById("fleet");
    return canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data
        .filter((v, i) => i % 4 < 3 && v > 250).length }"""


def timed(words):
    return re.compile(f"^{re.escape(words).replace('TIME', CLOCK)}$")


def test_a_fault_is_traced_from_node_to_job_to_remedy_also_after_a_restart(served, tmp_path):
    server, client, page = served(snapshot("aaaa.", "bbbb", "cc!."), "--state", tmp_path / "state")
    client.report_nodes(down="r0n2")
    swap = "r0n2 failed under a, swapped for r0n4"
    expect(page.locator("#latest li")).to_have_text([timed(f"TIME {swap}")])
    client.report_nodes(down="r1n[0-1]", drained="r2n3")
    server.kill()
    server.start()
    tab(page, "Faults")
    degraded = "under b, with no remedy, so it was degraded"
    expect(page.locator("#repairs li")).to_have_text([timed(f"TIME r1n[0-1] failed {degraded}"), timed(f"TIME {swap}")])
    expect(page.locator("#unhealthy li")).to_have_text(
        [
            *(timed(f"r1n{i} failed at TIME {degraded}") for i in (0, 1)),
            timed("r0n2 failed at TIME under a, swapped for r0n4"),
            *("r2n2 is down", "r2n3 is drained"),
        ]
    )

    page.locator("#unhealthy").get_by_role("button", name="a", exact=True).click()
    expect(page.locator("#its-repairs")).to_contain_text(swap)
    expect(page.locator("#history li").first).to_contain_text("repaired swap")
    eventually(lambda: page.evaluate(NODE_AT, "r2n2")["colour"] != DOWN)
    shows(page, "r0n2", "down", DOWN)
    shows(page, "r0n4", "used, a", USED)
    page.click("#fit")
    expect(page.locator("#selection")).to_be_hidden()
    shows(page, "r2n2", "down", DOWN)

    client.report_nodes(up="r1n[0-1]")
    expect(page.locator("#repairs li").first).to_have_text(timed("TIME b is no longer degraded"))
    expect(page.locator("#down-count")).to_have_text("2")


def test_a_plan_with_declined_and_timed_out_steps_is_told_truly_across_a_restart(served, tmp_path, rackfit):
    planning = {"moves_in_flight": 3, "step_timeout_s": 1}
    rows, defaults = ("a...", "b...", "c...", "d...", "eeee...."), {"movable": True, "grace_s": 3600}
    cluster = snapshot(*rows, defaults=defaults, planning=planning, jobs={"d": {"grace_s": 1}})
    server, client, page = served(cluster, "--state", tmp_path / "state")
    tab(page, "Plan")
    expect(page.locator("#plan")).to_have_text("No plan has been applied.")
    fragmentation, white = page.locator("#fragmentation").text_content(), page.evaluate(WHITE)
    steps = [move(job, f"r{i}n0", f"r4n{4 + i}", clears=[("b0", f"r{i}")]) for i, job in enumerate("abcd")]
    client.apply_plan(Plan(steps=steps, slice=4, slots_before=1, slots_after=4))

    def counts(*numbers):
        expect(page.locator(".counts b")).to_have_text(list(map(str, numbers)))
        figures = rackfit("status", f"grpc://{server.address}", "--json").json
        score = figures["plan"] or figures["last_plan"]
        ended = [score[name] for name in ("moved", "declined", "timed_out", "dropped")]
        assert (ended[0], score["steps"] - sum(ended), *ended[1:]) == numbers
        expect(page.locator("#slots")).to_have_text(str(figures["slots"]))

    counts(0, 4, 0, 0, 0)
    expect(page.locator("#plan")).to_contain_text("3 with a notice, 1 yet to start")
    expect(page.locator("#steps li").first).to_contain_text("a r0n0 → r4n4; has ")
    expect(page.locator("#legend")).to_contain_text("vacating 3")
    shows(page, "r0n0", "vacating, a")
    shows(page, "r4n4", "promised, a")
    assert page.evaluate(WHITE) > white + 200
    assert int(page.locator("#fragmentation").text_content()[:-1]) >= int(fragmentation[:-1])

    client.vacate("a", client.job("a").generation)
    client.decline_step("b", client.job("b").generation)
    shows(page, "r0n0", "free", FREE)
    counts(1, 1, 1, 1, 0)
    server.kill()
    expect(page.locator("#link")).to_contain_text("stale")
    server.start()
    expect(page.locator("#link")).to_have_text("live")
    counts(1, 1, 1, 1, 0)
    client.vacate("c", client.job("c").generation)
    counts(2, 0, 1, 1, 0)
    expect(page.locator("#plan")).to_contain_text("partly done")
    expect(page.locator("#plan")).to_contain_text("1 slot won (of 4 nodes: 1 before, 4 promised, 2 in the end)")
    expect(page.locator("#legend")).to_contain_text("vacating 0")


def test_an_exchange_and_an_eviction_are_listed(served):
    _, client, page = served(snapshot("ab", "c.", defaults={"movable": True}, jobs={"c": {"borrow": True}}))
    exchange = [move("a", "r0n0", "r0n1", exchange=1), move("b", "r0n1", "r0n0", exchange=1)]
    client.apply_plan(Plan(steps=[*exchange, move("c", "r1n0", [])]))
    tab(page, "Plan")
    expect(page.locator("#steps li")).to_contain_text(
        ["a r0n0 → r0n1, exchange 1", "b r0n1 → r0n0, exchange 1", "c is evicted"]
    )
    client.decline_step("a", client.job("a").generation)
    expect(page.locator("#plan-in-short")).to_contain_text("0 of 3 steps moved, 1 waiting, 1 declined, 1 dropped")


def test_tenants_reservations_and_the_reasons_of_auto(served, rackfit):
    tenants = {"lab": {"quota_gpus": 32, "weight": 3}, "vision": {"parent": "lab", "quota_gpus": 8}, "ads": {}}
    jobs = {"a": {"tenant": "vision"}, "b": {"tenant": "ads"}}
    cluster = snapshot("aaaa", "bbbb", "....", "....", tenants=tenants, jobs=jobs, spares={"policy": "auto"})
    server, client, page = served(cluster)
    why = rackfit("status", f"grpc://{server.address}", "--json").json["spares_why"]
    expect(page.locator("#spares p")).to_have_text(why)
    tab(page, "Tenants")
    expect(page.locator("#tenants li")).to_have_text(
        [
            "ads 16 GPUs, no quota 50.0% of all use for a share of 25.0%, 1 running",
            "lab 16 GPUs of a quota of 32 50.0% of all use for a share of 75.0%, 1 running",
            "lab / vision 16 GPUs of a quota of 8, 8 over 50.0% of all use for a share of 75.0%, 1 running",
        ]
    )
    page.locator("#tenants").get_by_role("button", name="lab").click()
    expect(page.locator("#found li")).to_have_text(["a placed, 4 nodes, vision"])

    now = time.time()
    client.create_reservation(Reservation(id="firmware", names="r2n[0-3]", start=now + 30_000, end=now + 40_000))
    client.create_reservation(Reservation(id="launch", tenant="ads", names="r3n0", start=now, end=now + 10_000))
    tab(page, "Reservations")
    expect(page.locator("#reservations li")).to_contain_text(
        ["launch for ads, 1 node", "firmware maintenance, 4 nodes"]
    )
    bars = page.locator("#reservations .bar rect").evaluate_all(
        "(all) => all.map((one) => ['x', 'width'].map((name) => Math.round(parseFloat(one.getAttribute(name)))))"
    )
    assert bars == [[0, 25], [75, 25]]
    page.get_by_role("button", name="firmware").click()
    expect(page.locator("#reservation")).to_contain_text("r2n[0-3]")
    eventually(lambda: page.evaluate(NODE_AT, "r3n1")["colour"] != FREE)
    shows(page, "r2n1", "free", FREE)


def test_lists_page_and_say_how_many_and_search_takes_jobs_nodes_tenants_and_statuses(served):
    _, client, page = served(snapshot("aaaa", "bb..", jobs={"b": {"tenant": "Vision"}}))
    client.place_batch([Job(id=f"w{i:02}", nodes=4, tenant="vision2" * (i < 3)) for i in range(23)], queue=True)
    tab(page, "Queue")
    expect(page.locator("#queue .pager span")).to_have_text("1 to 10 of 23 jobs")
    expect(page.locator("#queue li").first).to_contain_text(client.job("w00").reason)
    page.get_by_role("button", name="Last page").click()
    expect(page.locator("#queue li")).to_contain_text(["21. w20", "22. w21", "23. w22"])
    client.release_batch(["w00", "w01", "w22"])
    expect(page.locator("#queue .pager span")).to_have_text("11 to 20 of 20 jobs")

    for text, count, rows in (
        ("W", "1 to 10 of 20 jobs", ["w02", "w03"]),
        ("vision", "2 jobs", ["b placed", "w02 queued"]),
        ("vision queued", "1 job", ["w02"]),
        ("r[0-1]n0", "2 jobs and 2 nodes", ["a placed", "b placed", "r0n0 node, used", "r1n0 node, used"]),
        ("N3", "2 nodes", ["r0n3 node, used", "r1n3 node, free"]),
    ):
        page.fill("#search", text)
        expect(page.locator("#found .pager span")).to_have_text(count)
        expect(page.locator("#found li")).to_contain_text(rows)
    page.fill("#search", "")
    tab(page, "Tenants")
    page.get_by_role("button", name="no tenant").click()
    expect(page.locator("#found .pager span")).to_have_text("1 to 10 of 20 jobs")
    page.click("#tenant")
    tab(page, "Queue")
    page.fill("#search", "r[9-")
    expect(page.locator("#found")).to_have_text("No job or node matches.")
    page.fill("#search", "")
    page.select_option("#status", "placed")
    expect(page.locator("#found li")).to_contain_text(["a placed", "b placed"])
    page.fill("#search", "b")
    expect(page.locator("#job h2")).to_have_text("b placed")
    page.click("#fit")
    expect(page.locator("#search")).to_have_value("")
    expect(page.locator("#queue li")).to_have_count(10)


def test_a_link_keeps_its_focus_and_takes_a_click_while_its_list_changes(served):
    _, client, page = served(snapshot("aaaa"))
    client.place_batch([Job(id=name, nodes=4) for name in ("first", "second", "third")], queue=True)
    tab(page, "Queue")
    link = page.locator("#queue").get_by_role("button", name="third")
    link.focus()
    client.update_job("third", priority=-1)
    client.release("first")
    client.update_job("second", priority=-2)
    expect(page.locator("#queue li")).to_contain_text(["1. third", "2. second"])
    expect(link).to_be_focused()

    link.hover()
    page.mouse.down()
    client.update_job("second", priority=0)
    for _ in range(2):  # the first answer may be from before the change
        with page.expect_response("**/ask?about=queue*") as answer:
            pass
    assert answer.value.json()["rows"][0]["id"] == "second"
    page.wait_for_timeout(100)
    page.mouse.up()
    expect(page.locator("#job h2")).to_have_text("third queued")
    expect(page.locator("#queue li")).to_contain_text(["1. second", "2. third"])


def test_names_stay_text(served):
    name = '<img src=x onerror="alert(1)"><b>bold</b>'
    _, client, page = served(snapshot("..."))
    client.place(Job(id=name, nodes=1, tenant=name))
    client.place(Job(id=f"{name}2", nodes=9), queue=True)
    client.report_nodes(down="r0n0")
    client.create_reservation(Reservation(id=name, tenant=name, names="r0n2", start=0, end=time.time() + 1000))
    page.select_option("#colour", "tenant")
    page.fill("#search", name)
    for panel in ("#found", "#job", "#legend"):
        expect(page.locator(panel)).to_contain_text(name)
    for title, panel in {"Faults": "repairs", "Queue": "queue", "Tenants": "tenants", "Reserv": "reservations"}.items():
        tab(page, title)
        expect(page.locator(f"#{panel}")).to_contain_text(name)
        assert page.locator("img").count() == 0 == page.locator("b", has_text=re.compile("^bold$")).count()
