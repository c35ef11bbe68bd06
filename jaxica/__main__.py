"""`python -m jaxica`."""

from jaxica.cli import main

raise SystemExit(main())
