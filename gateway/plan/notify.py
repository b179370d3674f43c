"""Checks `notify`, and hands its email to Slurm."""

from gateway.plan.draft import Draft
from gateway.spec.notify import THRESHOLDS, Notify
from gateway.store.secrets import Secrets

# Slurm has no type for success or a cancel alone.
_MAIL_TYPES = {
    "started": "BEGIN",
    "requeued": "REQUEUE",
    "succeeded": "END",
    "cancelled": "END",
    "failed": "FAIL",
    "lost": "FAIL",
}


def mail_directives(notify: Notify | None) -> dict[str, str]:
    if not (notify and notify.email and notify.events):
        return {}
    return {"mail-user": notify.email, "mail-type": ",".join(sorted({_MAIL_TYPES[each] for each in notify.events}))}


def check_notify(draft: Draft, secrets: Secrets, must_exist: bool) -> None:
    notify, resources = draft.spec.notify, draft.spec.resources
    if notify is None:
        return
    if notify.webhook_secret:
        if must_exist and (missing := secrets.missing(notify.webhook_secret)):
            draft.refuse(("notify", "webhook_secret"), missing)
    elif not notify.email:
        draft.refuse(("notify",), "names nobody to tell. Add email or webhook_secret.")
    else:
        for name in THRESHOLDS:
            if getattr(notify, name):
                draft.refuse(("notify", name), "is sent only by webhook. Add webhook_secret.")
    if notify.disk_above and notify.disk_above.endswith("%") and not resources.disk:
        draft.refuse(
            ("notify", "disk_above"), "is a share of resources.disk, which is not set. Set it, or give a size."
        )
    for option in mail_directives(notify):
        if option in draft.spec.slurm:
            draft.refuse(("slurm", option), "is also set by notify.email. Keep one.")
