from codexmcp.cli.main import main

main()
