from rcnn_io.cli.app import main

main()
