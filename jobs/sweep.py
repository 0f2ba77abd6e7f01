"""`raycls sweep`, as the entry point of `ray job submit --working-dir . -- python jobs/sweep.py [FILE] [--out DIR]`."""

import sys

from raycls.cli import main

if __name__ == "__main__":
    main(["sweep", *sys.argv[1:]], prog_name="raycls")
