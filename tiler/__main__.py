from tiler.cli import main

main(prog_name="tiler")
