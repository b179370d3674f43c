"""The comment by which accounting knows the gateway's jobs. Every user of the cluster may be able to read it."""

from urllib.parse import parse_qsl, urlencode

from gateway import __version__


def comment_for(queue: str | None, project: str | None, digest: str | None) -> str:
    fields = {
        "gateway": __version__,
        "queue": queue,
        "project": project,
        "image": digest and digest.split(":")[-1][:12],
    }
    return urlencode({name: value[:40] for name, value in fields.items() if value}).replace("&", ",")


def read_comment(comment: str) -> dict[str, str]:
    """Returns nothing for a comment of another kind."""
    return dict(parse_qsl(comment, separator=",")) if comment.startswith("gateway=") else {}
