# colcon does not look inside a package, so sago_msgs has to be named.
build:
  base-paths: [., sago_msgs]
list:
  base-paths: [., sago_msgs]
test:
  base-paths: [., sago_msgs]
