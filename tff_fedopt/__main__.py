from tff_fedopt.cli.main import run

run()
