from nas_runner.cli.main import main

main()
