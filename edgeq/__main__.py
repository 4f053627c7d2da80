from edgeq.cli.main import main

raise SystemExit(main())
