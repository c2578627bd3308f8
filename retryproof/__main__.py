from retryproof.cli import main

raise SystemExit(main())
