import sys

from pyws._cli import main

sys.exit(main())
