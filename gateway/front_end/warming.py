"""Has the far end start before this one has loaded its libraries."""

from gateway.site.clusters import read_clusters
from gateway.util.files import personal_file


def has_ssh_clusters() -> bool:
    return bool(read_clusters(personal_file()).over_ssh)


def warm_up(chosen: str | None) -> None:
    clusters = read_clusters(personal_file())
    only = next(iter(clusters.over_ssh)) if len(clusters.over_ssh) == 1 else None
    if cluster := clusters.over_ssh.get(chosen or clusters.default or only or ""):
        from gateway.remote.calls import channels_to

        channels_to(cluster).warm_up()
