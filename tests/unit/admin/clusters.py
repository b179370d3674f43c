"""A made-up cluster with more variety than the test cluster has."""

import grp
import os
from dataclasses import replace

from gateway.admin.inventory import Inventory
from gateway.slurm.accounts import Association, Qos
from gateway.slurm.rows import Node, Partition
from gateway.slurm.values import billing_weights

OWN_GROUP = grp.getgrgid(os.getgid()).gr_name


def association(account, user=None, parent="root", limit=None, used=0):
    return Association(account, user, None, None if user else parent, False, limit, used, 0)


MIXED = Inventory(
    partitions=[
        Partition("cpu", default=True, max_seconds=90_060, max_nodes=2),
        Partition(
            "gpu",
            billing_weights=billing_weights("CPU=1,Mem=0.25G,GRES/gpu:a100=40,GRES/gpu:v100=10,License/x=3"),
            allowed_groups=(OWN_GROUP, "no-such-group"),
        ),
        Partition("capped", allowed_accounts=("science",), denied_qos=("urgent",), max_cpus=16, max_memory_mb=32768),
        Partition("empty"),
    ],
    nodes=[
        *(Node(f"c{index}", ("cpu", "capped"), True, 64, 250_000, features=("intel",)) for index in range(3)),
        Node("fat", ("cpu",), False, 32, 1_000_000, features=("amd", "big")),
        Node("a1", ("gpu",), True, 48, 512_000, gpus={"a100": 4}),
        Node("v1", ("gpu",), True, 24, 128_000, disk_mb=900_000, gpus={"v100": 3}),
    ],
    settings={
        "ClusterName": "hpc",
        "AccountingStorageType": "accounting_storage/slurmdbd",
        "AccountingStorageEnforce": "associations,limits",
        "AccountingStorageTRES": "cpu,mem,gres/gpu:a100,gres/gpu:v100",
        "PriorityType": "priority/multifactor",
    },
    associations=[
        association("root", parent=None),
        association("science", limit=6000),
        association("ml", parent="science"),
        association("ml", "ana", used=120),
        association("arts"),
    ],
    qos={name: Qos(name) for name in ("normal", "urgent")},
)


def configured(**settings):
    return replace(MIXED, settings={**MIXED.settings, **settings})
