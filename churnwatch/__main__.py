from churnwatch.cli.app import main

main()
