"""`python -m canter` is the `canter` command."""

from canter.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())
