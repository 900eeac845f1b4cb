from topostream.cli import main

main()
