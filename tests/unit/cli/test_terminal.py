import pytest

from gateway.cli.terminal import print_table


@pytest.mark.parametrize(
    ("cell", "columns"),
    [
        ("abc", 3),
        ("訓練", 4),
        ("\uff21", 2),
        ("e\u0301", 1),
        ("é", 1),
        ("🚀", 2),
        ("└─ a", 4),
        ("\x1b[31m訓\x1b[0m", 2),
    ],
)
def test_cells_are_padded_by_the_columns_that_they_fill(cell, columns, capsys):
    print_table(None, [(cell, "x"), ("", "y")])
    assert capsys.readouterr().out.splitlines()[1] == " " * columns + "  y"


def test_a_cell_cannot_take_over_the_terminal(capsys):
    print_table(None, [("a\x1b]0;b\x07", "caf\udce9", 3)])
    assert capsys.readouterr().out == "a]0;b  caf\\xe9  3\n"
