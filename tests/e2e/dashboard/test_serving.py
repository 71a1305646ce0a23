import re
from contextlib import ExitStack

import trustme
from playwright.sync_api import expect
from support.dashboard import USED, command, shows, tab
from support.havoc import Process
from support.pictures import snapshot
from support.programs import free_port
from support.users import access_file, token

from rackfit.cluster import Job
from rackfit.service import Client


def sign_in(page, text):
    page.fill("#token", text)
    page.keyboard.press("Enter")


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


def test_ten_tabs_all_follow_and_all_search(served, visit):
    _, client, first = served(snapshot("aa.."))
    pages = [first, *(visit(first.url) for _ in range(9))]
    client.place(Job(id="later", nodes=1))
    for page in pages:
        expect(page.locator("#size")).to_contain_text("2 placed")
        page.fill("#search", "later")
        expect(page.locator("#job h2")).to_have_text("later placed")


def test_it_asks_for_a_token_and_shows_nothing_without(served, tmp_path):
    _, _, page = served(snapshot("aa.."), "--access", access_file(tmp_path))
    expect(page.locator("#login")).to_contain_text("Paste the token of a user whose role is read-only or operator")
    for wrong, said in (("guess", "the token is not known"), (token("vision"), "may not use")):
        sign_in(page, wrong)
        expect(page.locator("#refusal")).to_contain_text(said)
        assert page.locator("#size").inner_text() == ""
    sign_in(page, f" Bearer {token('eyes')} ")
    shows(page, "r0n0", "used, a", USED)
    expect(page.locator("#login")).to_be_hidden()


def test_behind_tls_and_across_a_failover(visit, write, postgres, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem := tmp_path / "pem")
    flags = ["--state", postgres.new_database(), "--tls-cert", pem, "--tls-key", pem, "--access", access_file(tmp_path)]
    with ExitStack() as stack:
        servers, pages = [], []
        for port in (free_port(), free_port()):
            servers.append(stack.enter_context(Process(write(snapshot("aaaa..")), "--http", port, *flags)))
            pages.append(visit(f"https://127.0.0.1:{port}"))
            sign_in(pages[-1], token("eyes"))
        addresses = [server.address for server in servers]
        client = stack.enter_context(Client(addresses, ca=tmp_path / "ca", token=token("ops"), retry_s=60))
        client.report_nodes(down="r0n1")
        expect(pages[0].locator("#latest")).to_contain_text("r0n1 failed under a, swapped for r0n4")
        expect(pages[1].locator("#link")).to_contain_text(addresses[0])

        servers[0].kill()
        client.report_nodes(down="r0n2")
        expect(pages[0].locator("#link")).to_contain_text("stale since")
        expect(pages[1].locator("#link")).to_have_text("live")
        tab(pages[1], "Faults")
        expect(pages[1].locator("#repairs li")).to_contain_text(["r0n2 failed under a", "r0n1 failed under a"])


def test_view_keeps_up_with_a_server(visit, serve):
    client = serve(snapshot("...."))
    with command("view", f"grpc://{client.address}", "--listen", "0") as url:
        page = visit(url)
        shows(page, "r0n0", "free")
        client.place(Job(id="a", nodes=1))
        shows(page, "r0n0", "used, a")
        page.fill("#search", "a")
        expect(page.locator("#history li")).to_contain_text(["placed on 1 node", "submitted"])
        expect(page.locator("#latest")).to_contain_text("Only a server's own dashboard")


def test_the_live_demo_has_faults_and_plans(visit):
    with command("demo", "--live") as url:
        page = visit(url)
        expect(page.locator("#latest")).to_contain_text("failed under", timeout=60_000)
        expect(page.locator("#plan-in-short")).to_contain_text(re.compile("Under way|Ended"), timeout=90_000)
