from wood_monitor.cli import main

main()
