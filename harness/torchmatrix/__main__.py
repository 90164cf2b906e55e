from torchmatrix.cli.app import main

main()
