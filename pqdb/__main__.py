from pqdb.cli import main

main(prog_name="pqdb")
