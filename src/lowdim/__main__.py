"""Lets ``python -m lowdim`` stand for the ``lowdim`` command."""

from lowdim.cli.app import main

if __name__ == "__main__":
    main()
