"""Makes `python -m scaler` work. It does the same as the `keda-azure-scaler` command."""

from scaler.cli.main import main

raise SystemExit(main())
