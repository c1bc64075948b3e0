from fsscli.cli.main import main

main()
