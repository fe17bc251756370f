"""`python -m jaxrl_hier` is `jaxrl-hier`."""

import sys

from jaxrl_hier.run._cli import main

sys.exit(main())
