import pickle

import pytest

from dspy_cevolve import StoreError

pytestmark = pytest.mark.quick


def test_a_fix_names_the_argument_in_the_callers_terms_and_leaves_the_problem_as_it_is():
    error = pickle.loads(pickle.dumps(StoreError("The file $log_dir.txt is in use.", "Use another $log_dir.")))
    assert str(error) == "The file $log_dir.txt is in use. Use another log_dir."
    assert error.message({"log_dir": "--run-dir"}) == "The file $log_dir.txt is in use. Use another --run-dir."
