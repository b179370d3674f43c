import re
import sys

from playwright.sync_api import expect

from tests.browser.conftest import button, state, visit
from tests.cluster.harness import eventually

PAUSE = "until [ -e {} ]; do sleep 0.2; done".format
BARS = r"""
import sys
def bar(words):
    for step in range(9000):
        sys.stdout.write(f"\r{words} |{'█' * (step // 300):30}| {step + 1}/9000")
print("config")
bar("first")
print("\n\x1b[31mWARNING\x1b[0m: not saved\nspin |\b/\b-\nouter 0\ninner 1\x1b[A\router 1\n\rinner 2")
bar("second")
"""


def log_of(page):
    return page.get_by_label("Log", exact=True)


def test_a_gigabyte_of_log_is_followed_paused_and_read_at_both_ends(page, alice):
    command = f"echo first of $RANK; {PAUSE('go')}; echo news >&2; {PAUSE('more')}; echo last"
    job = alice.submit(command, image="none", workers=2)
    file = alice.home / "jobs" / job / "1.0.out"
    eventually(lambda: file.exists() and file.read_text(), "the first line")
    with file.open("r+b") as stream:
        stream.seek(2**30)
        stream.write(b"\n" + b"filler\n" * 50_000)
    visit(page, f"/jobs/{job}/logs")
    expect(page.get_by_text("of 1 GB")).to_be_visible()
    alice.write("go", "")
    expect(log_of(page).locator("div").last).to_have_text("news")
    button(page, "Pause").click()
    page.evaluate("document.querySelector('log-view').inTurn(() => {})")  # Waits for a read that is under way.
    alice.write("more", "")
    expect(state(page)).to_have_text("succeeded")
    assert "last" not in log_of(page).inner_text()
    button(page, "Top").click()
    expect(log_of(page)).to_contain_text("first of 0")
    button(page, "Bottom").click()
    expect(log_of(page)).to_contain_text("last")
    page.get_by_label("Worker").select_option("1.0")
    expect(log_of(page)).to_contain_text("first of 1")


def test_long_bars_leave_the_rest_to_be_read_searched_and_downloaded(page, alice):
    job = alice.wait(alice.submit(["python3", "-c", BARS], image="none"))["id"]
    visit(page, f"/jobs/{job}/logs")
    full = f"|{'█' * 29} | 9000/9000"
    lines = ["config", f"first {full}", "WARNING: not saved", "spin -"]
    lines += ["outer 0", "inner 1", "outer 1", "inner 2", f"second {full}"]  # These are no bars, so they all stay.
    expect(log_of(page).locator("div")).to_have_text(lines)
    expect(log_of(page).locator("span")).to_have_text("WARNING")
    page.get_by_label("Search the log").fill("warning")
    page.keyboard.press("Enter")
    expect(page.locator(".matches button")).to_have_text(["WARNING: not saved"])
    expect(log_of(page).locator(".match")).to_have_text("WARNING: not saved")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download").click()
    assert download.value.path().read_bytes() == (alice.home / "jobs" / job / "1.0.out").read_bytes()
    page.get_by_label("Times").check()
    expect(log_of(page).locator("div").first).to_have_text(re.compile(r"^20\S+Z config$"))


def test_logs_learn_of_a_new_attempt_and_open_on_the_worker_that_failed(page, alice):
    command = f"echo try $GATEWAY_JOB_ATTEMPT of $RANK; {PAUSE('go')}; [ $RANK = 0 ] && sleep 999; exit 4"
    job = alice.submit(command, image="none", workers=2, retries=1)
    visit(page, f"/jobs/{job}/logs")
    expect(log_of(page)).to_have_text("try 1 of 0")
    alice.write("go", "")
    expect(page.get_by_label("Attempt").locator("option")).to_have_text(["Latest", "1", "2"])
    expect(state(page)).to_have_text("failed")
    visit(page, f"/jobs/{job}/logs")
    expect(log_of(page)).to_have_text("try 2 of 1")


NESTED_BARS = r"""
import sys, time
from tqdm import tqdm
for epoch in tqdm(range(4), desc="epochs"):
    for _ in tqdm(range(6), desc="batches", leave=False):
        time.sleep(0.12)
    print(f"epoch {epoch} val_acc=0.9{epoch}")
    if epoch == 2:
        print("\033[31mERROR\033[0m: loss is NaN")
        sys.exit(3)
"""


def test_nested_bars_erase_nothing_that_the_program_printed(page, alice):
    job = alice.wait(alice.submit([sys.executable, "-c", NESTED_BARS], image="none"))["id"]
    lines = ("epoch 0 val_acc=0.90", "epoch 1 val_acc=0.91", "epoch 2 val_acc=0.92", "ERROR: loss is NaN")
    told = alice.gateway("status", job).stdout
    for address, place in {"": page.locator("#last-lines"), "/logs": log_of(page)}.items():
        visit(page, f"/jobs/{job}{address}")
        for line in lines:
            assert line in told
            expect(place).to_contain_text(line)
    for text, matches in {"ERROR: loss": re.compile("ERROR: loss is NaN"), "31m": None}.items():
        page.get_by_label("Search the log").fill(text)
        page.keyboard.press("Enter")
        expect(page.locator(".matches button")).to_have_text([matches] if matches else [])
