"""Write the running Paddle's kernel registry as JSON. Usage: dump OUTPUT"""

import json
import sys
from pathlib import Path

import paddle

from opvet.target.compat import registered_kernels

if __name__ == "__main__":
    answer = {"paddle": paddle.__version__, "kernels": registered_kernels()}
    Path(sys.argv[1]).write_text(json.dumps(answer), encoding="utf-8")
