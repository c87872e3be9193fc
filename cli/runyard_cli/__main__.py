from runyard_cli.main import main

main()
