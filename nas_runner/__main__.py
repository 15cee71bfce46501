from nas_runner.api.cli.main import main

main()
