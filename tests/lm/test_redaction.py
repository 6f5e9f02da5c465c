import dspy
import pytest

from dspy_cevolve.lm.faults import redact

pytestmark = pytest.mark.quick


def test_no_secret_part_of_an_address_is_repeated_in_an_error():
    url = "http://ann:{}@127.0.0.1/{}/v1?api-version=2025-01-01&key={}"
    given = url.format("my-password", "my-path-token", "my-query-key")
    lm = dspy.LM("openai/task", api_base=given)  # never called
    assert redact(f"No route for {given}", lm) == f"No route for {url.format(*['[key]'] * 3)}"
