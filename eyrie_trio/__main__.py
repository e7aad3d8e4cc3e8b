from eyrie_trio.cli import main

main()
