import sys

from tiler.cli import main

main(["demo", *sys.argv[1:]], prog_name="tiler")
