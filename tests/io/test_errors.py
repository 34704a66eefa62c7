"""A reader's error keeps its options as data, apart from its literal text."""

import pickle

import pytest

from dispersion import FormatError, read_max_cut
from dispersion.io.errors import Option


def test_error_from_plain_text_behaves_like_value_error():
    error = FormatError("give {capacity}=9")
    assert isinstance(error, ValueError)
    assert str(error) == "give {capacity}=9"
    assert error.args == ("give {capacity}=9",)


@pytest.mark.parametrize(
    "message", ["text", t"give {Option('footer', 0)}"], ids=["str", "template"]
)
def test_pickling_preserves_message_and_options(message):
    error = FormatError(message)
    restored = pickle.loads(pickle.dumps(error))
    assert type(restored) is FormatError
    assert str(restored) == str(error)
    assert restored.parts == error.parts


def test_interpolated_values_are_formatted_as_in_an_f_string():
    name = "a b"
    count = 12345
    assert str(FormatError(t"{name!r:.3} {count:,} {name}")) == f"{name!r:.3} {count:,} {name}"


def test_options_of_nested_templates_and_errors_remain_data():
    hint = t"give {Option('bidder', False)}"
    cause = FormatError(t"no column; {hint}")
    error = FormatError(t"{cause}, or {Option('bid')}")
    assert str(error) == "no column; give bidder=False, or bid="
    assert error.render_message(lambda option: f"<{option.name}>") == (
        "no column; give <bidder>, or <bid>"
    )


def test_invalid_combination_of_options_is_no_format_error(write_file):
    with pytest.raises(ValueError, match="header= and columns= are for an edge list") as raised:
        read_max_cut(write_file("2 1\n1 2\n"), header=True)
    assert not isinstance(raised.value, FormatError)
