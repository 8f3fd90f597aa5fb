import sys

from ._run.command import main

sys.exit(main())
