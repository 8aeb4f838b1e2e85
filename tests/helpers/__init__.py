"""What several files of tests share. No file of tests imports another."""

import pytest

pytest.register_assert_rewrite("helpers.commands", "helpers.kernels", "helpers.processes")
