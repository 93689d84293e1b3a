"""`python -m derivjax` is the `derivjax` command."""

import sys

from derivjax.cli import main

sys.exit(main())
