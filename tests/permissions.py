import os

import pytest

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files to other users")
