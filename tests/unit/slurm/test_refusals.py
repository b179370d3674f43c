import pytest

from gateway.slurm.sbatch import explain

FAILED = "\nsbatch: error: Batch job submission failed: Unspecified error"


@pytest.mark.parametrize(
    ("words", "setting"),
    [
        ("Nodes come whole: leave out --mem.", "memory_style"),
        ("Ask for GPUs with --gpus-per-node.", "gpu_style"),
        ("Jobs cannot start in /home.", "paths.jobs"),
        ("Give -c, as https://example.org/home/cpus-per-task says.", "resources.cpu"),
    ],
)
def test_the_sites_words_come_clean_with_the_setting_that_may_cure_it(words, setting):
    message, verdict = explain(f"sbatch: error: ******\nsbatch: error: lua: \x1b[31m{words}\x1b[0m{FAILED}")
    assert (message.startswith(f'"{words}" Set'), setting in message, verdict) == (True, True, "")


def test_a_filter_that_says_nothing():
    assert explain(FAILED)[0] == "the site's filter gave no reason. Ask an administrator."
