"""`python -m tabtide` is the command line."""

from tabtide.cli import main

main()
