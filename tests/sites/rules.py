"""What plain sbatch needs at each kind of site too, as a user writes it in their own file."""

import yaml

from tests.cluster.harness import SHARED_IMAGES
from tests.sites.conftest import PROFILE

SCRATCH = {"jobs": "/opt/scratch/$USER/jobs"}
RULES = {
    "dgx": {"site": {"apptainer": {"setup": "module load apptainer"}}},
    "qos-and-constraint": {"slurm": {"constraint": "cpu"}},
    "readonly-home": {
        "site": {"paths": SCRATCH, "queues": {"compute": {"memory_style": "none", "gpu_style": "gpus-per-node"}}}
    },
    "routed-by-time": {"slurm": {"account": "research"}, "site": {"paths": SCRATCH}},
    "whole-node-smt": {"queue": "small"},
}.get(PROFILE, {})
FOR_GPUS = {
    "qos-and-constraint": ["--set", "slurm.constraint=gpu"],
    "routed-by-time": ["--set", "resources.gpu_type=h100"],
}.get(PROFILE, [])


def follow_rules(user, rules=RULES):
    """All tests share one image cache, so the image is pulled once."""
    site = rules.get("site", {})
    paths = {"images": f"~/{SHARED_IMAGES}"} | site.get("paths", {})
    user.write(user.root / "config/gateway/config.yaml", yaml.safe_dump(rules | {"site": site | {"paths": paths}}))
    user.environment["XDG_CONFIG_HOME"] = str(user.root / "config")
    return user
