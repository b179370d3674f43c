"""The tests that hydra-core ships for launchers. test_hydra.py runs them as an ordinary user."""

import pytest
from hydra.test_utils import launcher_common_tests as common


@pytest.mark.parametrize(("launcher_name", "overrides"), [("gateway", [])])
class TestLauncher(common.LauncherTestSuite):
    pass


@pytest.mark.parametrize(("launcher_name", "overrides"), [("gateway", ["hydra.sweeper.max_batch_size=2"])])
class TestBatches(common.BatchedSweeperTestSuite):
    pass


@pytest.mark.parametrize(("task_launcher_cfg", "extra_flags"), [({}, ["-m", "hydra/launcher=gateway"])])
class TestIntegration(common.IntegrationTestSuite):
    pass
