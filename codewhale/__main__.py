from codewhale.cli import main

main()
