from toolcrib.cli.main import main

main()
