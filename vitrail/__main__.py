from vitrail.cli.main import main

raise SystemExit(main())
