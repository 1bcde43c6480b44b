import pytest

from tests.conformance.compatibility import PAGE, page


@pytest.mark.thorough
def test_the_manuals_table_is_what_the_methods_do():
    assert PAGE.read_text("utf-8") == page()
