from simulflow.cli import main

main()
