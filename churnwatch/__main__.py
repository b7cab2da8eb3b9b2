from churnwatch.cli.app import main

# A process that the trainer starts for a fit imports this module again.
if __name__ == "__main__":
    main()
