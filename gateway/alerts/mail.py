"""Mails an alert that has no job, and so none of Slurm's mail."""

import shutil
import subprocess

from gateway.alerts.message import Alert
from gateway.errors import log
from gateway.util.programs import search_path


def send_mail(address: str, alert: Alert) -> None:
    from email.message import EmailMessage

    text = alert.text.encode(errors="replace").decode()
    message = EmailMessage()
    message["To"], message["Subject"] = address, " ".join(text.partition(". ")[0].split())
    message.set_content(f"{text}\n\nNext: {alert.command}\n")
    program = shutil.which("sendmail", path=f"{search_path()}:/usr/sbin") or "sendmail"
    try:
        subprocess.run([program, "-t", "-i"], input=bytes(message), capture_output=True, timeout=30, check=True)
    except (OSError, subprocess.SubprocessError):
        log.warning("No mail went to %s, since sendmail is missing or fails here. Use a webhook.", address)
