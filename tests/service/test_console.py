"""The console and the report, in Chromium. FLOWSIGHT_SCREENSHOTS names a folder for a picture of each page."""

import base64
import contextlib
import os
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright
from services import Services, program, until
from sites import READ_TOKEN, TOKEN, as_json, guarded, post, scan_by, scanned_by
from support import run

from flowsight.service import demo as office

MARKUP = '<img src=x onerror="document.title=1"><script>"&amp;'
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
        with contextlib.closing(
            playwright.chromium.launch(executable_path=program("chromium"), args=quiet)
        ) as chromium:
            yield chromium


@pytest.fixture(scope="module")
def server(tmp_path_factory, demo):
    with Services(tmp_path_factory.mktemp("console")) as services:
        server = guarded(services)
        server.http.post("/v1/flows", content=as_json(demo), params={"sensor": "office"}).raise_for_status()
        until(lambda: len(server.incidents()) == 4)
        yield server


@pytest.fixture
def page(browser):
    """No page may throw, break its policy, or ask anything of another host."""
    page, faults = browser.new_page(viewport={"width": 1360, "height": 900}), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on(
        "console",
        lambda said: said.type != "error" or "Failed to load" in said.text or faults.append(said.text),
    )
    page.on(
        "request",
        lambda request: (
            re.match(r"http://127\.0\.0\.1|file:|blob:", request.url) or faults.append(request.url)
        ),
    )
    yield page
    page.close()
    assert faults == []


def picture(page, name):
    if folder := os.environ.get("FLOWSIGHT_SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{name}.png"), full_page=True)


def sign_in(page, url=None, token=TOKEN, name="analyst"):
    if url:
        page.goto(url)
    page.get_by_label("Token").fill(token)
    page.get_by_label("Your name").fill(name)
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()


def test_without_the_token_nothing_shows_and_a_shared_link_survives_signing_in(page, server):
    [incident] = server.incidents(kind="port_scan", host=office.SCANNER)
    assert page.goto(f"{server.url}/#/incidents/{incident['id']}").status == 401
    page.get_by_label("Token").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_text("not this server's token")).to_be_visible()
    assert "192.168" not in page.content()
    picture(page, "sign-in")
    sign_in(page)
    expect(page.get_by_role("heading", level=1)).to_have_text(
        f"Port scan: {office.SCANNER} → {office.SERVER}"
    )
    assert TOKEN not in page.evaluate("JSON.stringify(localStorage) + document.cookie")
    page.reload()
    expect(page.locator(".drivers")).to_contain_text("ports on peer")
    assert page.locator(".heat rect").count() == 50 * 50
    picture(page, "incident")
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Token")).to_be_visible()


def test_the_overview_and_a_host_s_page_in_light_and_dark(page, server):
    sign_in(page, server.url)
    for text in ("office", "Drift from the training data", "Password guessing"):
        expect(page.locator("main")).to_contain_text(text)
    expect(page.get_by_role("img", name="Posture over time")).to_be_visible()
    picture(page, "overview")
    page.keyboard.press("t")
    page.keyboard.press("3")
    expect(page.get_by_role("heading", name="Hosts")).to_be_visible()
    expect(page.get_by_role("link", name=office.TUNNELLER)).to_be_visible()
    picture(page, "hosts")
    page.get_by_role("link", name=office.TUNNELLER).click()
    for chart in ("Risk over time", "Stages over time", "Peers over time"):
        expect(page.get_by_role("img", name=chart)).to_be_visible()
    expect(page.locator(".graph .suspect")).to_contain_text(office.RESOLVER)
    expect(page.locator("body")).to_have_css("background-color", "rgb(15, 20, 27)")
    picture(page, "host")
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    picture(page, "phone")


def test_an_incident_arrives_is_opened_and_allow_listed_and_goes(page, server):
    sign_in(page, f"{server.url}/#/incidents")
    expect(page.get_by_role("link", name="Flood")).to_be_visible()
    post(server, scan_by("10.0.0.7"))
    row = page.get_by_role("row").filter(has_text="10.0.0.7")
    expect(row).to_contain_text("ports on 192.168.1.10")
    picture(page, "incidents")
    row.get_by_role("link", name="Port scan").click()
    page.get_by_role("button", name="Allow-list").click()
    expect(page.get_by_label("Address or CIDR")).to_have_value("10.0.0.7")
    page.get_by_label("Reason").fill("Our scanner")
    page.get_by_label("Other end").fill("10.0.0.5/8")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("has host bits set")
    picture(page, "allow")
    page.get_by_label("Other end").fill("")
    page.keyboard.press("Enter")
    expect(page.locator(".heading")).to_contain_text("Allow-listed")
    page.go_back()
    expect(page.get_by_role("link", name=office.SCANNER)).to_be_visible()
    expect(row).to_have_count(0)
    page.get_by_role("link", name="Allow-list").click()
    expect(row).to_contain_text("Port scan from 10.0.0.7 to any host")
    picture(page, "allowlist")
    row.get_by_role("button").click()
    page.get_by_role("dialog").get_by_role("button", name="Remove").click()
    expect(row).to_have_count(0)


def test_the_keyboard_alone_finds_an_incident_and_marks_it_false(page, server):
    incident = scanned_by(server, "10.0.0.8")["id"]
    sign_in(page, f"{server.url}/#/incidents")
    page.keyboard.type("/10.0.0.8")
    expect(page.locator("tbody tr")).to_have_count(1)
    assert page.url.endswith("#/incidents?q=10.0.0.8")
    for key, then in [
        ("Escape", ""),
        ("j", ""),
        ("Enter", "What happened"),
        ("a", "Acknowledged"),
        ("f", "Stay quiet"),
    ]:
        page.keyboard.press(key)
        expect(page.locator("body")).to_contain_text(then, use_inner_text=True)
    page.keyboard.type("a backup job\n")
    expect(page.locator(".heading")).to_contain_text("False alarm")
    actions = server.http.get("/v1/audit", params={"incident": incident}).json()["actions"]
    assert [each["action"] for each in actions] == ["entry_added", "false", "acknowledged"]
    assert (actions[1]["by"], actions[1]["note"]) == ("analyst (127.0.0.1)", "a backup job")


def test_a_dropped_capture_is_analysed_apart_and_a_bad_file_says_why(page, server, demo):
    sign_in(page, f"{server.url}/#/file")
    before = server.http.get("/v1/incidents").json()["total"]
    page.get_by_label("File").set_input_files(
        {"name": MARKUP, "mimeType": "", "buffer": b"\0\1\2 no capture"}
    )
    expect(page.locator("main").get_by_role("alert")).to_contain_text(f"{MARKUP}: ")
    picture(page, "upload")
    page.keyboard.press("2")
    files = page.evaluate_handle(
        """text => {
            const files = new DataTransfer();
            files.items.add(new File([Uint8Array.from(atob(text), (each) => each.charCodeAt())], "a.pcap"));
            return files;
        }""",
        base64.b64encode(demo).decode(),
    )
    page.dispatch_event("main", "drop", {"dataTransfer": files})
    expect(page.locator(".tiles")).to_contain_text("18,262")
    picture(page, "file")
    page.get_by_role("link", name="DNS abuse").click()
    expect(page.locator(".heat")).to_be_visible()
    expect(page.get_by_role("button", name="Acknowledge")).to_have_count(0)
    assert "#/file/incidents/" in page.url and server.http.get("/v1/incidents").json()["total"] == before


def test_notes_names_and_sensors_stay_text_and_the_policy_forbids_markup(page, server, browser):
    post(server, scan_by("10.0.0.9"), sensor=MARKUP)
    [incident] = until(lambda: server.incidents(host="10.0.0.9"))
    sign_in(page, f"{server.url}/#/incidents/{incident['id']}", name=MARKUP)
    page.get_by_role("button", name="Add note").click()
    page.get_by_role("textbox").fill(MARKUP)
    page.get_by_role("button", name="Add", exact=True).click()
    expect(page.locator(".history")).to_contain_text(MARKUP)
    for tab in ("Overview", "Audit trail"):
        page.get_by_role("link", name=tab).click()
        expect(page.locator("main")).to_contain_text(MARKUP)
        assert page.locator("img").count() == 0
    picture(page, "audit")
    with page.expect_download() as download:
        page.get_by_role("button", name="Export CSV").click()
    assert MARKUP.replace('"', '""') in download.value.path().read_text()
    with contextlib.closing(browser.new_page()) as other:
        other.goto(server.url)
        with pytest.raises(Exception, match="TrustedHTML"):
            other.evaluate("document.body.innerHTML = '<b>'")


def test_a_viewer_sees_all_and_can_change_nothing(page, server):
    sign_in(page, f"{server.url}/#/incidents?kind=flood", READ_TOKEN)
    page.get_by_role("link", name="Flood").click()
    expect(page.get_by_role("button", name="Acknowledge")).to_be_disabled()
    expect(page.locator(".copyable")).to_contain_text(f"ip.addr == {office.WEB_SERVER} && tcp.port == 80")
    for address, text in [
        ("incidents/none", "no such incident"),
        ("hosts/x", "valid IPv4"),
        ("x", "no such page"),
        ("incidents?q=nothing", "No incident matches"),
    ]:
        page.goto(f"{server.url}/#/{address}")
        expect(page.locator("main")).to_contain_text(text)


def test_an_empty_server_explains_itself_asks_for_the_token_to_change_and_its_loss_shows(
    page, services, tmp_path
):
    server = services.flowsight("serve").ready()
    page.goto(server.url)
    expect(page.get_by_text("No sensor has reported")).to_be_visible()
    picture(page, "empty")
    page.keyboard.press("4")
    page.get_by_role("button", name="Add an entry").click()
    sign_in(page, token=(tmp_path / "flowsight/token").read_text())
    expect(page.get_by_label("Address or CIDR")).to_be_focused()
    page.keyboard.press("Escape")
    server.stop()
    expect(page.locator("#offline")).to_contain_text("does not answer")
    expect(page.get_by_text("Nothing is allowed")).to_be_visible()


def test_the_demo_plays_into_the_console_and_leaves_nothing(page, services, tmp_path):
    server = services.flowsight("demo", "--serve", TMPDIR=str(tmp_path)).ready()
    page.goto(until(lambda: re.search(r"open (\S+)", server.log))[1])
    expect(page.get_by_role("link", name="Port scan")).to_be_visible()
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()
    assert "token" not in page.url
    assert server.stop() == 0 and not list(tmp_path.glob("flowsight*"))


def test_a_report_is_one_file_with_the_same_views(page, demo, tmp_path):
    (capture := tmp_path / f"<!--{MARKUP}.pcap").write_bytes(demo)
    assert run("scan", capture.name, "--report", "report.html", cwd=tmp_path).returncode == 0
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.get_by_role("heading", level=1)).to_have_text(capture.name)
    picture(page, "report")
    page.keyboard.press("2")
    page.get_by_label("Search").fill(office.SERVER)
    expect(page.locator("tbody tr")).to_have_count(2)
    page.get_by_role("link", name="Password guessing").click()
    expect(page.locator(".heat")).to_be_visible()
    page.get_by_role("link", name=office.SERVER).first.click()
    expect(page.locator(".graph")).to_contain_text(office.GUESSER)
