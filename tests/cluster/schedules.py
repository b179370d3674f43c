"""A schedule under the site's own cron, which is crontab or scrontab."""

import json
import re
from datetime import datetime, timedelta

from tests.cluster.harness import eventually

KILLS_ITS_FIRST_CALLER = """
[[ $* == *--test-only* ]] && exec "$real" "$@"
"$real" "$@"; status=$?
if mkdir {marker} 2>/dev/null; then kill -KILL $PPID; fi
exit $status
"""


def check_each_slot_runs_once(user, table):
    """Three slots are missed, the first sync is killed after its sbatch, and then another slot comes."""
    user.wrap("sbatch", KILLS_ITS_FIRST_CALLER.format(marker=user.folder / "killed"))
    command = "echo ${{ schedule.date }}T${{ schedule.time }} >> slots"
    user.gateway("schedule", "add", user.job_file(command, image="none", timeout="5m", schedule="* * * * *"))
    (file,) = user.home.glob("schedules/*.json")
    record = json.loads(file.read_text())
    added = datetime.fromisoformat(record["seen_until"])
    slots = [f"{added + timedelta(minutes=each):%Y-%m-%dT%H:%M}" for each in range(-3, 2)]
    file.write_text(json.dumps(record | {"seen_until": slots[0]}))
    user.run(table, "-", stdin=re.sub(r"(?m)^\d-59/5 ", "* ", user.run(table, "-l").stdout))
    ran = user.folder / "slots"
    eventually(lambda: ran.exists() and len(ran.read_text().split()) >= 4, "four slots")
    user.gateway("schedule", "pause", "job")
    assert (user.folder / "killed").exists()
    seen = ran.read_text().split()
    assert (seen[:4], sorted(set(seen))) == (slots[1:], seen)
    assert [run["key"] for run in user.json("runs")][::-1][:4] == [f"job@{each}" for each in slots[1:]]
