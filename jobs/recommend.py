"""`raycls recommend`, as the entry point of `ray job submit --working-dir . -- python jobs/recommend.py ARGUMENTS`."""

import sys

from raycls.cli import main

if __name__ == "__main__":
    main(["recommend", *sys.argv[1:]], prog_name="raycls")
