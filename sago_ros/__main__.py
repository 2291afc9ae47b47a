from sago_ros.cli import main

main()
