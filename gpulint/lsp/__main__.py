import sys

from gpulint.lsp import main

sys.exit(main())
