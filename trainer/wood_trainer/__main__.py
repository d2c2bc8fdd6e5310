from wood_trainer.cli import main

main()
